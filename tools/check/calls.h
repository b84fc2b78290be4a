// Every kind of call that the library takes, stated outright, and random cases of them.
#pragma once
#include "tools/check/product.h"
#include "tools/check/rows.h"

#include <variant>

namespace sylvite::oracle {

using Call = std::variant<Product, RowCase>;

std::vector<const sylvite_pipeline *> shipped_pipelines();

/// Each operation with each of its types and modes, that runs this pipeline. A dry run says which do.
const std::vector<Call> &calls_of(const sylvite_pipeline *pipeline);

/// One of those, with what a call may add drawn at random: a bias, a weight and so on. Its layouts are the fast ones.
Call random_call(const sylvite_pipeline *pipeline, Random &random);

/// Gives the call these sizes, and random layouts and batches. A row operation takes `m` rows of `n`.
Call with_sizes(Call call, int64_t m, int64_t n, int64_t k, Random &random);

/// All that decides a check.
struct Case {
    Call call;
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

/// Returns what was wrong, or nothing. A refusal is wrong.
std::string verify(const Case &check, Testbed &testbed, Choice *choice = nullptr);

} // namespace sylvite::oracle
