#include "compiler/autoscheduler/autoschedule.h"

#include "backend/routes/chain/match.h"
#include "backend/routes/chain/tiling.h"
#include "backend/routes/contraction/factors.h"
#include "backend/routes/contraction/route.h"
#include "compiler/autoscheduler/loop_source.h"
#include "compiler/autoscheduler/row_variants.h"
#include "compiler/autoscheduler/search_space.h"
#include "compiler/autoscheduler/stock.h"

#include <sylvite/hand_schedules.h>

#include <charconv>
#include <iostream>

namespace sylvite::backend {
namespace {

/// The formula holds at any size, so sizes that are not fixed get a variant that takes them all.
void schedule_any_chain(Algorithm &algorithm, Schedule schedule, const std::vector<Function> &outputs) {
    schedule_chain(schedule, as_funcs(outputs));
    const Chain chain = match_chain(algorithm, outputs);
    if (fixed_size(chain.size, chain) && fixed_size(chain.value_size, chain)) return;
    for (const Sm family : {Sm::Ampere, Sm::Hopper})
        schedule.on(family).chain(as_funcs(outputs)).tile(64).sizes(256, 256).any_size().if_legal();
}

/// Blackwell's own kernels lack the parts that some forms need, and Ampere's run there too.
Sm family_for(const Contraction &c, abi::Architecture architecture) {
    const abi::MainLoop main_loop = planning::family_of(architecture.sm).main_loop;
    const bool gathers = c.a.is_gathered || c.b.is_gathered || c.is_ragged();
    const bool is_plain =
        !gathers && !may_stream(c) && c.column_granule() == 1 && c.sum_type.is_float() && c.a.bytes() <= 2;
    return (main_loop == abi::MainLoop::tcgen05 && !is_plain) || (main_loop == abi::MainLoop::tma_mma && gathers)
               ? Sm::Ampere
               : family_of(architecture);
}

/// Its kernels are named as they will be in the library, so each is compiled only once.
std::vector<TensorCoreDirective> choose_variants(Algorithm &algorithm, const Estimates &estimates,
                                                 const Contraction &contraction, const CoverOptions &options,
                                                 KernelBuild &build) {
    const bool is_fp8 = contraction.a.is_fp8() && contraction.b.is_fp8();
    std::vector<TensorCoreDirective> all;
    for (const abi::Architecture architecture : build.architectures) {
        const Sm chosen_family = family_for(contraction, architecture);
        const planning::Family &family = descriptor_of(chosen_family);
        const auto serves = [&](const Directive &chosen) {
            const planning::Family &earlier = descriptor_of(chosen.family);
            return earlier.main_loop == family.main_loop && (!is_fp8 || earlier.has_fp8 == family.has_fp8);
        };
        if (std::ranges::any_of(all, serves)) continue;
        const auto compiles_fast = [&](const TensorCoreDirective &directive) {
            KernelBuild trial = build;
            trial.architectures = {architecture};
            try {
                compile_contraction(algorithm, contraction, {directive}, trial);
                return true;
            } catch (const BuildError &error) {
                if (!build.is_rehearsal())
                    std::cerr << build.library << ": note: passed over a candidate, since " << error.what() << '\n';
                return false;
            }
        };
        std::ranges::copy(
            cover_shapes(algorithm, contraction, estimates, architecture, chosen_family, options, compiles_fast),
            std::back_inserter(all));
    }
    build.sites.insert(concat(build.sites.size()));
    return all;
}

class SourcePrinter {
public:
    explicit SourcePrinter(const Algorithm &algorithm) : algorithm_(algorithm) {}

    void store(const Function &f) { body_ += concat(name_of(f), ".compute_root();\n"); }

    template <class Directive>
    void add(const Directive &directive) {
        body_ += concat("sylvite_schedule.", source_of(directive, [&](const Function &f) { return name_of(f); }),
                        directive.if_legal ? ".if_legal()" : "", ";\n");
    }

    void add_loops(const std::vector<Function> &funcs, const std::vector<Leftover> &leftovers) {
        if (std::ranges::all_of(funcs, [&](const Function &f) { return has_func(algorithm_.funcs(), f.name()); })) {
            body_ += loop_schedules_source(funcs, [&](const Function &f) { return name_of(f); });
            return;
        }
        body_ += "// The fallback's schedule adds Funcs, and is left out: these get a thread for each point.\n";
        for (const Leftover &leftover : leftovers) store(leftover.func);
    }

    [[nodiscard]] std::string text() const {
        std::string text = "// This needs <sylvite/schedule.h>, and sylvite_add_library().\nusing sylvite::Sm;\n"
                           "sylvite::Schedule sylvite_schedule(pipeline);\n";
        for (const auto &[index, name] : names_)
            text += concat("Halide::Func ", name, " = pipeline.get_func(", index, ");\n");
        return text + body_;
    }

private:
    /// The number keeps it from being a keyword, or another Func's name.
    std::string name_of(const Function &f) {
        const auto index =
            std::ranges::find(algorithm_.funcs(), f.name(), &Function::name) - algorithm_.funcs().begin();
        return names_[index] = concat(identifier(f.name()), "_", index);
    }

    const Algorithm &algorithm_;
    std::map<ptrdiff_t, std::string> names_;
    std::string body_;
};

std::string one_line(std::string text) {
    std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r' || c == '\\'; }, ' ');
    return text;
}

} // namespace

AutoOptions AutoOptions::parse(const std::map<std::string, std::string> &parameters) {
    AutoOptions options;
    for (const auto &[name, value] : parameters) {
        const auto require_value = [&](bool holds, const char *rule) {
            require(holds, "autoscheduler.", name, " is `", value, "`, but must be ", rule);
        };
        if (name == "variants") {
            size_t &count = options.cover.most_variants;
            const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), count);
            require_value(error == std::errc() && *end == 0 && count >= 1 && count <= 64, "from 1 to 64");
        } else if (name == "fast_accumulation" || name == "tf32") {
            require_value(value == "true" || value == "false", "true or false");
            (name == "tf32" ? options.cover.tf32 : options.cover.fast_accumulation) = value == "true";
        } else if (name == "fallback") {
            require_value(value == "Anderson2021" || value == "Li2018" || value == "Mullapudi2016",
                          "Anderson2021, Li2018 or Mullapudi2016");
            options.fallback = value;
        } else if (name != "parallelism") { // Halide's own take it, but the runtime asks the GPU.
            refuse("autoscheduler.", name, " is no parameter of TensorCores; see docs/autoscheduler.md");
        }
    }
    return options;
}

std::string autoschedule(Pipeline &pipeline, const Target &target, const AutoOptions &options, const KernelBuild &build,
                         bool zero_based) {
    Directives &directives = Directives::of(pipeline);
    require(directives.tensor_cores.empty() && directives.row_kernels.empty() && directives.chains.empty(),
            "the pipeline has a sylvite::Schedule already; put that under `if (!using_autoscheduler())`");
    const Schedule schedule(pipeline);
    Algorithm algorithm(pipeline, zero_based);
    const Estimates estimates(algorithm);
    const Partition parts = partition(algorithm, estimates);

    KernelBuild trials = build;
    const auto has_no_kernel = [&](const Function &f) {
        return !has_func(parts.contractions, f.name()) && !parts.chains.computed.contains(f.name()) &&
               std::ranges::none_of(
                   parts.row_kernels,
                   [&](const std::vector<Function> &outputs) { return has_func(outputs, f.name()); }) &&
               std::ranges::none_of(parts.leftovers,
                                    [&](const Leftover &leftover) { return leftover.func.same_as(f); });
    };
    const MatchOptions matching{options.cover.tf32 ? Precision::tf32 : Precision::exact, has_no_kernel};
    for (const Function &output : parts.contractions) {
        const Contraction contraction = match_contraction(algorithm, output, matching);
        const auto choose = [&](KernelBuild &into) {
            return choose_variants(algorithm, estimates, contraction, options.cover, into);
        };
        std::ranges::copy(trials.on_all_threads(choose), std::back_inserter(directives.tensor_cores));
    }
    for (const std::vector<Function> &outputs : parts.chains.kernels) schedule_any_chain(algorithm, schedule, outputs);
    for (const std::vector<Function> &outputs : parts.row_kernels)
        schedule_row_kernel(algorithm, estimates, schedule, outputs);

    const std::vector<Function> stock = parts.leftovers.empty()
                                            ? std::vector<Function>()
                                            : schedule_leftovers(algorithm, estimates, parts, target, options.fallback);
    for (const std::string &note : parts.notes) std::cerr << build.library << ": " << one_line(note) << '\n';
    std::string notes;
    for (const auto &[f, reason] : parts.leftovers) {
        const std::string note = one_line(concat("`", plain_name(f.name()), "` ",
                                                 !stock.empty() ? "goes to " + options.fallback
                                                                : "gets a thread for each point, for want of estimates",
                                                 ": ", reason));
        // A product gets its line where it is routed.
        if (!is_like_a_product(algorithm, f)) std::cerr << build.library << ": " << note << '\n';
        notes += "// " + note + "\n";
    }

    SourcePrinter source(algorithm);
    for (const Function &f : algorithm.funcs())
        if (is_computed_at_root(f) && !algorithm.is_output(f) && !has_func(stock, f.name())) source.store(f);
    for (const TensorCoreDirective &directive : directives.tensor_cores) source.add(directive);
    for (const ChainDirective &directive : directives.chains) source.add(directive);
    for (const RowDirective &directive : directives.row_kernels) source.add(directive);
    source.add_loops(stock, parts.leftovers);
    return source.text() + notes;
}

void partition_for_cpu(Pipeline &pipeline) {
    Algorithm algorithm(pipeline, true);
    const Partition parts = partition(algorithm, Estimates(algorithm));
    for (const Function &output : parts.contractions) Schedule(pipeline).on(Sm::Ampere).tensor_cores(Func(output));
    for (const std::vector<Function> &outputs : parts.chains.kernels)
        Schedule(pipeline).on(Sm::Ampere).chain(as_funcs(outputs));
}

} // namespace sylvite::backend
