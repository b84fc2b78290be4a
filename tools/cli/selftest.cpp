#include "abi/text.h"
#include "tools/check/sweep.h"
#include "tools/cli/commands.h"
#include "tools/common/arguments.h"

#include <algorithm>
#include <future>
#include <iostream>

namespace sylvite::cli {
namespace {

/// A kernel that hangs can't be stopped from inside the process, so this then ends the process.
std::string sweep_in_time(const sylvite_pipeline *pipeline, const std::string &variant, int cases,
                          oracle::Testbed &testbed, std::chrono::seconds limit) {
    std::future<std::string> sweep =
        std::async(std::launch::async, [&] { return oracle::sweep_variant(pipeline, variant, cases, testbed); });
    if (sweep.wait_for(limit) == std::future_status::ready) return sweep.get();
    std::cout << "FAILED  " << sylvite_pipeline_name(pipeline) << ' ' << variant << " did not end in " << limit.count()
              << " seconds, so the test stops here\n"
              << std::flush;
    std::_Exit(1);
}

bool is_untested(const sylvite_pipeline *pipeline, const std::string &name) {
    return std::ranges::any_of(oracle::variants_of(pipeline),
                               [&](const sylvite_variant &v) { return v.is_untested && name == v.name; });
}

} // namespace

int selftest(int argc, char **argv) {
    const tools::CommandLine line(argc, argv, {"cases", "shard", "shards", "timeout"}, {"untested"});
    const auto cases = static_cast<int>(line.number("cases", 4, 1, 100000));
    const long shards = line.number("shards", 1, 1, 1000), shard = line.number("shard", 0, 0, shards - 1);
    const std::chrono::seconds limit(line.number("timeout", 30 + 2 * cases, 1, 1000000));
    const std::string wanted = join(line.operands, " ");
    const std::optional<Device> gpu = oracle::usable_gpu();
    std::cout << (gpu ? concat("Testing on ", gpu->name, " and the CPU")
                      : "No usable GPU: testing the CPU variants alone")
              << '\n';

    oracle::Testbed on_cpu(SYLVITE_HOST), on_gpu(SYLVITE_DEVICE);
    long seen = 0, passed = 0, failed = 0, skipped = 0, untested = 0;
    for (const sylvite_pipeline *pipeline : oracle::shipped_pipelines()) {
        for (const std::string &variant : oracle::variant_names(pipeline)) {
            const std::string name = concat(sylvite_pipeline_name(pipeline), " ", variant);
            if (line.has("untested") && !is_untested(pipeline, variant)) continue;
            if (name.find(wanted) == std::string::npos || seen++ % shards != shard) continue;
            if (!oracle::can_run(pipeline, variant, gpu)) {
                skipped++;
                continue;
            }
            const std::string failure =
                sweep_in_time(pipeline, variant, cases, variant == "cpu" ? on_cpu : on_gpu, limit);
            (failure.empty() ? passed : failed)++;
            untested += is_untested(pipeline, variant) ? 1 : 0;
            std::cout << (failure.empty() ? "ok      " : "FAILED  ") << name << ' ' << failure << '\n' << std::flush;
        }
    }
    if (seen == 0)
        throw std::invalid_argument(concat(line.has("untested") ? "no untested variant" : "no pipeline or variant",
                                           " has \"", wanted, "\" in its name"));
    std::cout << passed << " passed, " << failed << " failed, " << skipped << " skipped\n";
    if (untested > 0)
        std::cout << untested
                  << " of these use instructions that Sylvite's makers have never run, so they are off by default.\n"
                  << (failed == 0 ? "To turn them on, set SYLVITE_ENABLE_UNTESTED=1.\n"
                                  : "Leave SYLVITE_ENABLE_UNTESTED unset.\n");
    return failed == 0 ? 0 : 1;
}

} // namespace sylvite::cli
