#include "abi/text.h"
#include "tools/cli/commands.h"
#include "tools/common/modes.h"
#include "tools/tune/table_file.h"
#include "tools/tune/tuner.h"

#include <iostream>

namespace sylvite::cli {

int tune(int argc, char **argv) {
    const tools::CommandLine line(
        argc, argv, {"shapes", "mode", "layout", "out", "type", "table", "rounds", "candidates"}, {"resume"});
    const std::vector<tools::Shape> shapes = tools::given_shapes(line);
    if (shapes.empty()) throw std::invalid_argument("tune needs shapes, such as 16x4096x4096, or --shapes FILE");
    const std::vector<tools::Run> runs = tools::runs_for(shapes, line);
    const bench::Effort effort{static_cast<int>(line.number("rounds", 8, 1, 1000)),
                               static_cast<size_t>(line.number("candidates", 48, 1, 10000))};
    const std::string table = line.text("table", "sylvite.tuning");
    std::ignore = tune::read_existing(table);
    Device device;
    check(sylvite_get_device(0, &device));

    const oracle::Stream stream;
    bench::Arena arena;
    std::vector<tune::Job> jobs;
    jobs.reserve(runs.size());
    for (const tools::Run &run : runs) {
        const auto dry_run = [&](const std::string &variant) {
            Options options;
            options.dry_run = &device;
            options.variant = variant.empty() ? nullptr : variant.c_str();
            tools::call_on_imaginary_data(run, line, options);
        };
        const auto measure = [&] {
            arena.reset();
            return time_variants(bench::Workload(tools::call_in_mode(run.mode, run.shape, line), arena, stream),
                                 effort);
        };
        jobs.push_back({concat(run.mode, " ", run.shape.text()), dry_run, measure});
    }
    std::cout << "Tuning on " << device.name << ", into " << table << '\n';
    return tune::tune(jobs, table, line.has("resume"), std::cout) ? 0 : 1;
}

} // namespace sylvite::cli
