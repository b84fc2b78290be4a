#include "abi/text.h"
#include "tools/check/sweep.h"
#include "tools/cli/commands.h"
#include "tools/common/arguments.h"

#include <iostream>

namespace sylvite::cli {

int selftest(int argc, char **argv) {
    const tools::CommandLine line(argc, argv, {"cases", "shard", "shards"}, {});
    const auto cases = static_cast<int>(line.number("cases", 4, 1, 100000));
    const long shards = line.number("shards", 1, 1, 1000), shard = line.number("shard", 0, 0, shards - 1);
    const std::string wanted = join(line.operands, " ");
    const std::optional<Device> gpu = oracle::usable_gpu();
    std::cout << (gpu ? concat("Testing on ", gpu->name, " and the CPU")
                      : "No usable GPU: testing the CPU variants alone")
              << '\n';

    long seen = 0, passed = 0, failed = 0, skipped = 0;
    for (const sylvite_pipeline *pipeline : oracle::shipped_pipelines()) {
        for (const std::string &variant : oracle::variant_names(pipeline)) {
            const std::string name = concat(sylvite_pipeline_name(pipeline), " ", variant);
            if (name.find(wanted) == std::string::npos || seen++ % shards != shard) continue;
            const oracle::Sweep sweep =
                gpu || variant == "cpu" ? oracle::sweep_variant(pipeline, variant, cases) : oracle::Sweep{false, ""};
            (!sweep.runs_here ? skipped : sweep.failure.empty() ? passed : failed)++;
            if (sweep.runs_here)
                std::cout << (sweep.failure.empty() ? "ok      " : "FAILED  ") << name << ' ' << sweep.failure << '\n'
                          << std::flush;
        }
    }
    if (seen == 0) throw std::invalid_argument(concat("no pipeline or variant has \"", wanted, "\" in its name"));
    std::cout << passed << " passed, " << failed << " failed, " << skipped << " skipped\n";
    return failed == 0 ? 0 : 1;
}

} // namespace sylvite::cli
