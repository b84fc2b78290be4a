#include "backend/routes/loops/route.h"

#include "abi/requests.h"
#include "backend/algorithm/builtins.h"
#include "backend/host/offload.h"
#include "backend/printing/code.h"
#include "backend/routes/loops/assumptions.h"
#include "backend/routes/loops/atomics.h"
#include "backend/routes/loops/statements.h"

#include <iostream>

namespace sylvite::backend {
namespace {

bool has_loop(const Definition &stage, const std::function<bool(const Dim &)> &wanted) {
    return std::ranges::any_of(stage.schedule().dims(), wanted) ||
           std::ranges::any_of(stage.specializations(),
                               [&](const Specialization &s) { return has_loop(s.definition, wanted); });
}

bool has_loop(const Function &f, const std::function<bool(const Dim &)> &wanted) {
    return std::ranges::any_of(stages_of(f), [&](const Definition &stage) { return has_loop(stage, wanted); });
}

bool has_loop(const Algorithm &algorithm, const std::function<bool(const Dim &)> &wanted) {
    return std::ranges::any_of(algorithm.funcs(), [&](const Function &f) { return has_loop(f, wanted); });
}

bool is_gpu_loop(const Dim &loop) {
    return is_gpu(loop.for_type);
}

/// Threads take the pure variables. A stage with none, or with a CPU schedule, gets one thread.
void move_to_gpu(const Function &function, int index) {
    Definition definition = stages_of(function)[index];
    Stage stage = index == 0 ? Stage(Func(function)) : Func(function).update(index - 1);
    std::vector<Var> pure;
    for (Dim &loop : definition.schedule().dims()) {
        if (loop.for_type == ForType::Parallel) loop.for_type = ForType::Serial;
        if (loop.dim_type == DimType::PureVar && loop.var != Var::outermost().name()) pure.emplace_back(loop.var);
    }
    if (pure.empty() || !definition.schedule().splits().empty() ||
        has_loop(definition, [](const Dim &d) { return d.for_type != ForType::Serial; })) {
        if (!definition.schedule().rvars().empty() || !pure.empty())
            std::cerr << "note: stage " << index << " of `" << plain_name(function.name())
                      << "` has no GPU schedule, so one thread runs it\n";
        stage.gpu_single_thread();
        return;
    }
    const Var block = own_var("block"), thread = own_var("thread");
    std::vector<VarOrRVar> order;
    for (const Dim &loop : definition.schedule().dims())
        if (loop.is_rvar()) order.emplace_back(RVar(loop.var));
    stage.split(pure[0], block, thread, 128, TailStrategy::GuardWithIf);
    order.insert(order.end(), {thread, block});
    order.insert(order.end(), pure.begin() + 1, pure.end());
    stage.reorder(order);
    for (size_t i = 1; i < pure.size(); i++) stage.fuse(block, pure[i], block);
    stage.gpu_blocks(block).gpu_threads(thread);
}

/// Between two thread loops, every thread runs a serial Func, but Halide 21 allocates it only for the outer ones.
void sink_below_threads(const Algorithm &algorithm, LoopLevel &open_level) {
    const LoopLevel level = locked(open_level);
    if (level.is_inlined() || level.is_root()) return;
    const auto consumer = std::ranges::find(algorithm.funcs(), level.func(), &Function::name);
    if (consumer == algorithm.funcs().end()) return;
    const auto is_thread = [](const Dim &loop) { return loop.for_type == ForType::GPUThread; };
    const std::vector<Definition> stages = stages_of(*consumer);
    for (int stage = static_cast<int>(stages.size()) - 1; stage >= 0; stage--) {
        const std::vector<Dim> &loops = stages[stage].schedule().dims();
        const auto own = std::ranges::find_if(
            loops, [&](const Dim &loop) { return level.match(concat(level.func(), ".s", stage, ".", loop.var)); });
        if (own == loops.end()) continue;
        const auto innermost = std::ranges::find_if(loops, is_thread);
        if (innermost < own && std::any_of(own, loops.end(), is_thread))
            open_level = LoopLevel(*consumer, VarOrRVar(loop_name(innermost->var), innermost->is_rvar()));
        return;
    }
}

struct BuiltinMarker : IRMutator {
    using IRMutator::mutate;
    Expr mutate(const Expr &e) override {
        if (!e.defined()) return e;
        const Expr marked = mark_builtins(e);
        return graph_equal(marked, substitute_in_all_lets(e)) ? e : common_subexpression_elimination(marked);
    }
};

struct LoopVariant {
    std::string name, condition_text;
    Specialised specialised;
};

/// Such a kernel is slow to compile, and gains nothing from quicker accesses.
bool is_mostly_arithmetic(const Stmt &loops) {
    constexpr size_t long_kernel = 2000, nodes_for_each_access = 100;
    struct Counter : IRGraphVisitor {
        std::set<const IRNode *> nodes, accesses;
        void include(const Expr &e) override {
            (e.as<Load>() != nullptr ? accesses : nodes).insert(e.get());
            IRGraphVisitor::include(e);
        }
        void include(const Stmt &s) override {
            if (s.as<Store>() != nullptr) accesses.insert(s.get());
            IRGraphVisitor::include(s);
        }
    } counter;
    loops.accept(&counter);
    return counter.nodes.size() > std::max(long_kernel, nodes_for_each_access * counter.accesses.size());
}

/// The quickest comes first, and the last assumes nothing.
std::vector<LoopVariant> variants_of(const Stmt &loops) {
    if (is_mostly_arithmetic(loops)) return {{"loops", "", {align_vectors(loops, false).loops, const_true()}}};
    std::vector<LoopVariant> variants;
    const auto add = [&](const std::string &name, const std::string &text, const Specialised &indexed) {
        const Specialised aligned = align_vectors(indexed.loops, true);
        if (!is_const_one(aligned.condition))
            variants.push_back({name + "_aligned",
                                text + (text.empty() ? "" : "&&") + "aligned_vectors",
                                {aligned.loops, indexed.condition && aligned.condition}});
        variants.push_back({name, text, {align_vectors(indexed.loops, false).loops, indexed.condition}});
    };
    const Specialised narrow = narrow_indices(loops);
    if (is_const_one(narrow.condition)) {
        add("loops", "", narrow);
    } else {
        add("loops_i32", "small_buffers", narrow);
        add("loops", "", {loops, const_true()});
    }
    return variants;
}

std::string kernel_source(const abi::KernelRecord &record, const Arguments &arguments, const LoopNest &nest) {
    Code code;
    code.line("#include \"loops/prelude.cuh\"\n\n", arguments.declaration());
    code.line(nest.source);
    // Told that one block is enough, the assembler spends registers on loading early. That pays, unless blocks are so
    // large that a few registers more would halve how many fit.
    constexpr int small_block = 256;
    code.line("extern \"C\" __global__ void __launch_bounds__(", record.threads,
              record.threads <= small_block ? ", 1)" : ")");
    code.open(record.symbol, "(const u8 *__restrict__ null, const __grid_constant__ Arguments args)");
    code.line("run_loops(null, args);");
    code.close();
    return code.text();
}

} // namespace

bool prepare_loop_nests(const Algorithm &algorithm, const Names &written) {
    bool any = false;
    for (Function f : algorithm.funcs()) {
        require(!f.has_extern_definition(), "`", plain_name(f.name()),
                "` is an extern stage, which Sylvite can't run on the GPU");
        if (!has_loop(f, is_gpu_loop))
            for (LoopLevel *level : {&f.schedule().compute_level(), &f.schedule().store_level()})
                sink_below_threads(algorithm, *level);
        if (written.contains(f.name()) || !(algorithm.is_output(f) || is_computed_at_root(f))) continue;
        any = true;
        const std::vector<Definition> stages = stages_of(f);
        for (int i = 0; i < std::ssize(stages); i++) {
            const bool is_undefined =
                std::ranges::all_of(stages[i].values(), [](const Expr &e) { return is_undef(e); });
            if (!is_undefined && !has_loop(stages[i], is_gpu_loop)) move_to_gpu(f, i);
        }
    }
    BuiltinMarker marker;
    for (Function f : any ? algorithm.funcs() : std::vector<Function>()) f.mutate(&marker);
    return any;
}

bool has_gpu_loops(const Algorithm &algorithm) {
    return has_loop(algorithm, is_gpu_loop);
}

bool uses_gpu_lanes(const Algorithm &algorithm) {
    return has_loop(algorithm, [](const Dim &loop) { return loop.for_type == ForType::GPULane; });
}

Stmt compile_loop_nest(const For *loop, KernelBuild &build) {
    const std::string func = loop->name.substr(0, loop->name.find('.'));
    const std::vector<LoopVariant> variants = variants_of(expose_atomic_updates(loop));
    const auto bit_of = [&](size_t variant) { return static_cast<int>(variants.size() - 1 - variant); };
    Expr conditions = 0;
    for (size_t i = 0; i < variants.size(); i++)
        conditions += select(variants[i].specialised.condition, 1 << bit_of(i), 0);
    Arguments arguments(Arguments::Variables::in_scope);
    arguments.scalar("conditions", cast<int64_t>(conditions)); // The runtime reads the first slot.

    std::vector<LoopNest> nests;
    try {
        for (const LoopVariant &variant : variants)
            nests.push_back(print_loop_nest(variant.specialised.loops, arguments));
    } catch (const BuildError &error) {
        refuse("in the GPU loops of `", plain_name(func), "`: ", error.what());
    }

    const LoopNest &nest = nests.back();
    const std::optional<int64_t> threads = as_const_int(simplify(nest.threads[0] * nest.threads[1] * nest.threads[2]));
    require(threads.value_or(1) <= 1024, "`", plain_name(func), "` has ", threads.value_or(1),
            " threads in a block; at most 1024 are possible");
    KernelSet kernels(build, func);
    for (const abi::Architecture architecture : build.architectures) {
        if (kernels.is_served(architecture)) continue;
        for (size_t i = 0; i < variants.size(); i++) {
            Kernel kernel = kernels.named(architecture, variants[i].name);
            abi::KernelRecord &record = kernel.record;
            record.threads = static_cast<int>(threads.value_or(1024));
            record.shared_bytes = is_const_zero(nest.shared_bytes) ? 0 : abi::any_shared_bytes;
            record.condition = bit_of(i);
            variants[i].condition_text.copy(record.condition_text, sizeof(record.condition_text) - 1);
            kernel.options.must_be_fast = false;
            kernel.source = kernel_source(record, arguments, nests[i]);
            kernels.add(kernel);
        }
    }

    abi::LoopRequestOf<Expr> request{};
    std::ranges::copy(nest.blocks, request.blocks);
    std::ranges::copy(nest.threads, request.threads);
    request.shared_bytes = nest.shared_bytes;
    return call_runtime("sylvite_launch_loops",
                        {kernels.embed(), pack_request(request, Arguments::Variables::in_scope), arguments.pack()});
}

} // namespace sylvite::backend
