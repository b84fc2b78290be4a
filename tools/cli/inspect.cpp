// The commands that describe the build, and need no GPU.
#include "abi/pipeline.h"
#include "abi/text.h"
#include "planning/families.h"
#include "tools/check/sweep.h"
#include "tools/cli/commands.h"
#include "tools/common/modes.h"

#include <cstdio>
#include <iostream>

namespace sylvite::cli {
namespace {

Device device_to_explain(const tools::CommandLine &line) {
    Device device = oracle::usable_gpu().value_or(planning::typical_device(90));
    if (line.has("sm")) {
        // Takes 90, 9.0, sm_90 and sm_90a alike.
        std::string digits = line.text("sm").substr(line.text("sm").starts_with("sm_") ? 3 : 0);
        if (digits.ends_with('a') || digits.ends_with('f')) digits.pop_back();
        std::erase(digits, '.');
        const long sm = tools::parse_integer(digits).value_or(0);
        if (sm < 10 || sm > 999)
            throw std::invalid_argument(
                concat("--sm is \"", line.text("sm"), "\", but must be an SM version such as 90"));
        device = planning::typical_device(static_cast<int>(sm));
    }
    device.multiprocessors = static_cast<int32_t>(line.number("multiprocessors", device.multiprocessors, 1, 10000));
    return device;
}

const char *where_it_has_run(const std::string &architecture, bool is_untested) {
    if (architecture == "sm_90a") return "has run on that hardware";
    if (architecture == "sm_80" || architecture == "sm_89") return "has run on Hopper, from its PTX";
    if (!architecture.ends_with('f')) return "has only been compiled";
    if (!is_untested) return "has run on Hopper, compiled for that";
    return architecture == "sm_100f" ? "has run on Hopper, with a model in place of tcgen05"
                                     : "has run on Hopper, with another FP8 instruction";
}

} // namespace

int info(int argc, char **argv) {
    if (!tools::CommandLine(argc, argv, {}, {}).operands.empty())
        throw std::invalid_argument("info takes no arguments");
    std::map<std::tuple<int, std::string, bool>, std::pair<int, double>> built;
    for (const sylvite_pipeline *pipeline : oracle::shipped_pipelines()) {
        for (const sylvite_variant &variant : oracle::variants_of(pipeline)) {
            auto &[count, bytes] = built[{std::stoi(std::string(variant.architecture).substr(3)), variant.architecture,
                                          variant.is_untested}];
            count++;
            bytes += variant.code_bytes;
        }
    }
    std::printf("Sylvite %s, with %zu pipelines\n", sylvite_version(), oracle::shipped_pipelines().size());
    for (const auto &[kind, size] : built) {
        const auto &[sm, architecture, is_untested] = kind;
        std::printf("  %-8s %4d variants, %5.1f MB; this code %s%s\n", architecture.c_str(), size.first,
                    size.second / 1e6, where_it_has_run(architecture, is_untested),
                    is_untested ? "; off unless SYLVITE_ENABLE_UNTESTED=1" : "");
    }
    for (const sylvite_pipeline *pipeline : oracle::shipped_pipelines())
        for (const abi::SlowVariantInfo *slow = pipeline->slow_variants; slow->name != nullptr; slow++)
            std::printf("  left out of %s: %s, since %s\n", pipeline->name, slow->name, slow->reason);

    int ordinal = 0;
    for (Device device; sylvite_get_device(ordinal, &device) == SYLVITE_OK; ordinal++) {
        Sized<sylvite_fp8_support> fp8;
        check(sylvite_get_fp8_support(&device, &fp8));
        std::printf("GPU %d: %s, sm_%d, %d multiprocessors, %d KB of shared memory a block; FP8 matmul is %s\n",
                    ordinal, device.name, device.sm, device.multiprocessors, device.shared_bytes / 1024,
                    fp8.native_matmul ? "native"
                    : fp8.supported   ? "widened to 16 bits"
                                      : "not supported");
    }
    if (ordinal == 0) std::printf("No GPU, so only the CPU variants can run (%s)\n", sylvite_last_error());
    return 0;
}

int kernels(int argc, char **argv) {
    const tools::CommandLine line(argc, argv, {}, {});
    const std::string wanted = join(line.operands, " ");
    int listed = 0;
    for (const sylvite_pipeline *pipeline : oracle::shipped_pipelines()) {
        for (const sylvite_variant &v : oracle::variants_of(pipeline)) {
            if (concat(sylvite_pipeline_name(pipeline), " ", v.name).find(wanted) == std::string::npos) continue;
            if (listed++ == 0)
                std::printf("%-36s %-52s %-7s %7s %7s %7s\n", "pipeline", "variant", "opcode", "threads", "shared",
                            "bytes");
            std::printf("%-36s %-52s %-7s %7d %7d %7d\n", sylvite_pipeline_name(pipeline), v.name,
                        *v.instruction != 0 ? v.instruction : "-", v.threads, v.shared_bytes, v.code_bytes);
        }
    }
    if (listed == 0) throw std::invalid_argument(concat("no pipeline or variant has \"", wanted, "\" in its name"));
    return 0;
}

int explain(int argc, char **argv) {
    const tools::CommandLine line(argc, argv, {"mode", "sm", "multiprocessors", "layout", "out", "type", "table"},
                                  {"misalign", "batch-invariant"});
    if (line.operands.empty()) throw std::invalid_argument("explain needs a shape, such as 4096x4096x4096");
    const std::string mode = line.text("mode", "bf16");
    const tools::Shape shape = tools::parse_shape(join(line.operands, " "));
    const Device device = device_to_explain(line);
    Choice choice;
    Options options;
    options.dry_run = &device;
    options.choice = &choice;
    options.batch_invariant = line.has("batch-invariant");
    if (line.has("table")) check(sylvite_load_tuning(line.text("table").c_str()));
    tools::call_on_imaginary_data({shape, mode}, line, options);
    std::cout << "device:   " << device.name << " (sm_" << device.sm << ", " << device.multiprocessors
              << " multiprocessors)\n"
              << "pipeline: " << sylvite_pipeline_name(choice.pipeline) << "\nvariant:  " << choice.variant
              << "\nscratch:  " << choice.scratch_bytes << " bytes\nproblem:  " << choice.reason << '\n';
    return 0;
}

} // namespace sylvite::cli
