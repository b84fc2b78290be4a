// Runs calls on seeded data, and compares them with float64.
#pragma once
#include "tools/check/catalog.h"
#include "tools/check/testbed.h"

namespace sylvite::oracle {

std::vector<const sylvite_pipeline *> shipped_pipelines();

/// Those of the catalog's calls that run this pipeline. A dry run says which do.
const std::vector<AnyCall> &calls_of(const sylvite_pipeline *pipeline);

/// One of those, with random extras. Its layouts are the fast ones.
AnyCall random_call(const sylvite_pipeline *pipeline, Random &random);

AnyCall with_sizes(AnyCall call, int64_t m, int64_t n, int64_t k, Random &random);

/// All that decides a check.
struct Case {
    AnyCall call;
    Data data = Data::ordinary;
    unsigned seed = 1;
    std::string variant = {}; // To force, if any.
    bool batch_invariant = false;
};

std::string describe(const Case &check);

/// A random call, with sizes up to 2 to the power of `bits` or so, any kind of data, and either mode.
Case random_case(const sylvite_pipeline *pipeline, double bits, Random &random);

/// What the library would choose on that device. Throws if it refuses.
Choice dry_run(const Case &check, const Device &device);

/// Compares every element. Returns what was wrong, or nothing. A refusal is wrong.
std::string verify(const Case &check, Testbed &testbed, Choice *choice = nullptr);
std::string verify(const Case &check, sylvite_memory memory);

} // namespace sylvite::oracle
