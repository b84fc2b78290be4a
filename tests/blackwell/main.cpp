// Runs Blackwell's kernels on Hopper. It exits with 4 if that is needed and there is none.
//
//     blackwell_on_hopper KERNELS MODEL 100|120 [the arguments of `sylvite selftest`]
//     blackwell_on_hopper KERNELS MODEL fault NAME
//     blackwell_on_hopper KERNELS MODEL faults      (lists their names)
//     blackwell_on_hopper KERNELS MODEL compile
#include "tests/blackwell/stand_in.h"
#include "tools/check/sweep.h"
#include "tools/cli/commands.h"
#include "tools/common/arguments.h"

#include <algorithm>
#include <iostream>

namespace sylvite::blackwell {
namespace {

constexpr int skipped = 4;
constexpr const char *pipeline_name = "sylvite_matmul_bf16_bf16", *variant_prefix = "sm_100f.128x256";

const std::map<std::string, Edit> &faults() {
    static const std::string part = "tile/tcgen05_multiplier.cuh", kernel = "contraction/tcgen05_kernel.cuh";
    static const std::map<std::string, Edit> all = {
        {"swizzle", {"abi/descriptors.h", "swizzle_128 = 2", "swizzle_128 = 4"}},
        {"phase", {part, "reading{Accumulators::count};", "reading{Accumulators::count, 0, 1};"}},
        {"wait-for-accumulator", {part, "accumulators.ring.wait_full(reading);", ""}},
        {"wait-for-loads", {part, "wait_for_tensor_loads<products * size>(to[0]);", ""}},
        {"lanes", {part, "first_lane(warp * 32)", "first_lane((warp ^ 1) * 32)"}},
        {"allocation", {part, "allocated_columns = count * columns", "allocated_columns = columns / 2"}},
        {"free", {kernel, "if (warp == multiplying_warp) shared.accumulators.free();", ""}}};
    return all;
}

std::pair<const sylvite_pipeline *, std::string> subject() {
    for (const sylvite_pipeline *pipeline : oracle::shipped_pipelines())
        for (const std::string &variant : oracle::variant_names(pipeline))
            if (std::string_view(sylvite_pipeline_name(pipeline)) == pipeline_name &&
                variant.starts_with(variant_prefix))
                return {pipeline, variant};
    return {};
}

/// So that a GPU is not needed to see that the model, or a fault, has gone stale.
void compile_with_each_fault(StandIn stand_in, const std::string &variant) {
    const std::string symbol = pipeline_name + ("_" + variant.substr(variant.find('.') + 1));
    for (const auto &[name, edit] : faults()) {
        stand_in.edits = {edit};
        std::cout << name << ": " << stand_in.compile(symbol).size() << " bytes\n";
    }
}

std::string failure_of(const sylvite_pipeline *pipeline, const std::string &variant) {
    constexpr int cases = 4;
    oracle::cases_for(pipeline, variant, cases, oracle::usable_gpu().value()); // It throws: a refusal is no catch.
    oracle::Testbed testbed(SYLVITE_DEVICE);
    return oracle::sweep_variant(pipeline, variant, cases, testbed);
}

int run(int argc, char **argv) {
    if (argc < 4) throw std::invalid_argument("see tests/blackwell/main.cpp for the arguments");
    StandIn stand_in{100, argv[1], argv[2], {}};
    const std::string task = argv[3];
    if (task == "faults") {
        for (const auto &[name, edit] : faults()) std::cout << name << '\n';
        return 0;
    }
    const auto [pipeline, variant] = subject();
    if (pipeline == nullptr) return skipped;
    if (task == "compile") {
        compile_with_each_fault(stand_in, variant);
        return 0;
    }
    if (oracle::usable_gpu().value_or(Device()).sm != 90) return skipped;

    if (task == "fault") {
        stand_in.edits = {faults().at(argc > 4 ? argv[4] : "")};
        install(stand_in);
        const std::string failure = failure_of(pipeline, variant);
        std::cout << (failure.empty() ? "The fault was missed" : "Caught: " + failure) << '\n';
        return failure.empty() ? 1 : 0;
    }
    stand_in.sm = std::stoi(task);
    // Hopper has no block-scaled instruction, so the plain one checks all else in those variants.
    if (stand_in.sm == 120)
        stand_in.edits = {{"instructions/mma.cuh", "if constexpr (at_full_rate)", "if constexpr (false)"}};
    install(stand_in);
    return cli::selftest(argc - 3, argv + 3);
}

} // namespace
} // namespace sylvite::blackwell

int main(int argc, char **argv) {
    return sylvite::tools::run_tool("blackwell_on_hopper", sylvite::blackwell::run, argc, argv);
}
