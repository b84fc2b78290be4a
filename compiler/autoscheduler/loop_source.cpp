#include "compiler/autoscheduler/loop_source.h"

#include "backend/printing/code.h"

namespace sylvite::backend {
namespace {

/// Halide's outermost loop has one turn, and so have those that gpu_single_thread() makes of it.
bool is_dummy(const std::string &loop) {
    return loop.starts_with(Var::outermost().name());
}

const char *directive_for(ForType type) {
    switch (type) {
    case ForType::GPUBlock: return "gpu_blocks";
    case ForType::GPUThread: return "gpu_threads";
    case ForType::GPULane: return "gpu_lanes";
    case ForType::Vectorized: return "vectorize";
    case ForType::Unrolled: return "unroll";
    case ForType::Parallel: return "parallel";
    default: return nullptr;
    }
}

class LoopPrinter {
public:
    LoopPrinter(const std::vector<Function> &funcs, const FuncNamer &name_of) : funcs_(funcs), name_of_(name_of) {}

    std::string print() {
        for (const Function &f : funcs_) {
            print_storage(f);
            const std::vector<Definition> stages = stages_of(f);
            for (size_t i = 0; i < stages.size(); i++) print_stage(f, stage_of(f, i), stages[i].schedule());
        }
        return declarations_.text() + statements_.text();
    }

private:
    std::string stage_of(const Function &f, size_t index) {
        return name_of_(f) + (index == 0 ? "" : concat(".update(", index - 1, ")"));
    }

    /// A Func's own variables are found by their place, since Halide numbers their names anew in each run.
    std::string variable_for(const Function &f, const std::string &loop, bool is_rvar) {
        const std::string name = loop_name(loop);
        if (const auto arg = std::ranges::find(f.args(), name); arg != f.args().end() && !is_rvar)
            return concat(name_of_(f), ".args()[", arg - f.args().begin(), "]");
        for (size_t i = 0; is_rvar && i < f.updates().size(); i++) {
            const std::vector<ReductionVariable> &rvars = f.updates()[i].schedule().rvars();
            if (const auto rvar = std::ranges::find(rvars, name, &ReductionVariable::var); rvar != rvars.end())
                return concat(name_of_(f), ".rvars(", i, ")[", rvar - rvars.begin(), "]");
        }
        if (is_dummy(name)) return "Halide::Var::outermost()";
        const auto [entry, is_new] = added_.try_emplace({name, is_rvar}, concat("loop", added_.size()));
        if (is_new) declarations_.line("const Halide::", is_rvar ? "RVar " : "Var ", entry->second, ";");
        return entry->second;
    }

    void print_level(const Function &f, const char *verb, const LoopLevel &open_level) {
        const LoopLevel level = locked(open_level);
        if (level.is_root()) statements_.line(name_of_(f), ".", verb, "_root();");
        if (level.is_root() || level.is_inlined()) return;
        const Function &consumer = *std::ranges::find(funcs_, level.func(), &Function::name);
        statements_.line(name_of_(f), ".", verb, "_at(", name_of_(consumer), ", ",
                         variable_for(consumer, level.var().name(), level.var().is_rvar), ");");
    }

    void print_storage(const Function &f) {
        const FuncSchedule &schedule = f.schedule();
        print_level(f, "compute", schedule.compute_level());
        print_level(f, "store", schedule.store_level());
        if (schedule.memory_type() != MemoryType::Auto)
            statements_.line(name_of_(f), ".store_in(Halide::MemoryType::", schedule.memory_type(), ");");
        if (std::ranges::equal(schedule.storage_dims(), f.args(), {}, &StorageDim::var)) return;
        std::vector<std::string> order;
        for (const StorageDim &dimension : schedule.storage_dims())
            order.push_back(variable_for(f, dimension.var, false));
        statements_.line(name_of_(f), ".reorder_storage(", join(order), ");");
    }

    /// Adds the loops that it makes of reduction variables to `rvars`.
    std::string split_call(const Function &f, const Split &split, Names &rvars) {
        const auto text_of = [&](const std::string &loop) { return variable_for(f, loop, rvars.contains(loop)); };
        if (split.split_type == Split::FuseVars) {
            if (rvars.contains(split.inner) || rvars.contains(split.outer)) rvars.insert(split.old_var);
            return concat(".fuse(", text_of(split.inner), ", ", text_of(split.outer), ", ", text_of(split.old_var),
                          ")");
        }
        if (rvars.contains(split.old_var)) rvars.insert({split.outer, split.inner});
        const std::string loops = concat(text_of(split.old_var), ", ", text_of(split.outer));
        if (split.split_type == Split::RenameVar) return concat(".rename(", loops, ")");
        return concat(".split(", loops, ", ", text_of(split.inner), ", ", split.factor,
                      ", Halide::TailStrategy::", split.tail, ")");
    }

    void print_stage(const Function &f, const std::string &stage, const StageSchedule &schedule) {
        if (!schedule.touched()) return;
        Names rvars;
        for (const ReductionVariable &rvar : schedule.rvars()) rvars.insert(rvar.var);
        std::string calls, kinds;
        if (schedule.atomic()) calls += schedule.override_atomic_associativity_test() ? ".atomic(true)" : ".atomic()";
        if (schedule.allow_race_conditions()) calls += ".allow_race_conditions()";
        for (const Split &split : schedule.splits())
            if (!is_dummy(split.old_var)) calls += split_call(f, split, rvars);

        std::vector<std::string> order;
        for (const Dim &loop : schedule.dims()) {
            if (is_dummy(loop.var)) {
                if (loop.for_type == ForType::GPUBlock) kinds += ".gpu_single_thread()";
                continue;
            }
            order.push_back(variable_for(f, loop.var, rvars.contains(loop.var)));
            if (const char *kind = directive_for(loop.for_type)) kinds += concat(".", kind, "(", order.back(), ")");
        }
        if (order.size() > 1) calls += concat(".reorder(", join(order), ")");
        if (!calls.empty() || !kinds.empty()) statements_.line(stage, calls, kinds, ";");
    }

    const std::vector<Function> &funcs_;
    const FuncNamer &name_of_;
    std::map<std::pair<std::string, bool>, std::string> added_;
    Code declarations_, statements_;
};

} // namespace

std::string loop_schedules_source(const std::vector<Function> &funcs, const FuncNamer &name_of) {
    return LoopPrinter(funcs, name_of).print();
}

} // namespace sylvite::backend
