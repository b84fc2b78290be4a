#include "backend/host/offload.h"

#include "backend/algorithm/buffers.h"
#include "backend/algorithm/builtins.h"

namespace sylvite::backend {
namespace {

void schedule_stand_in(const Function &function) {
    Func f(function);
    for (int stage = 0; stage <= f.num_update_definitions(); stage++) {
        const Definition &definition = stage == 0 ? function.definition() : function.update(stage - 1);
        require(definition.schedule().splits().empty(), "`", plain_name(f.name()),
                "` is written by a Sylvite kernel, so it can't have a loop schedule on a GPU target; put that schedule "
                "under `if (!get_target().has_gpu_feature())`");
        (stage == 0 ? Stage(f) : f.update(stage - 1)).gpu_single_thread();
    }
    f.compute_root();
}

class Offloader : public IRMutator {
public:
    Offloader(std::vector<Launch> launches, LoopNestCompiler compile_loop_nest)
        : launches_(std::move(launches)), compile_loop_nest_(std::move(compile_loop_nest)) {
        for (const Launch &launch : launches_) waiting_.push_back(launch.outputs.size());
    }

private:
    using IRMutator::visit;

    /// A kernel runs where the last of its outputs is produced: only there do they all have memory.
    Stmt visit(const ProducerConsumer *op) override {
        for (size_t i = 0; op->is_producer && i < launches_.size(); i++) {
            if (!has_func(launches_[i].outputs, op->name)) continue;
            const ScopedValue<bool> inside(in_stand_in_, true);
            Stmt body = mutate(op->body);
            if (--waiting_[i] == 0) {
                require_inputs_ready(i);
                body = Block::make(body, launches_[i].statement);
            }
            return ProducerConsumer::make_produce(op->name, body);
        }
        return IRMutator::visit(op);
    }

    Stmt visit(const For *loop) override {
        // Beside a stand-in's kernel, Halide puts host loops that find the sizes of its temporaries.
        if (in_stand_in_) return Evaluate::make(0);
        if (!is_gpu(loop->for_type)) return IRMutator::visit(loop);
        require_inputs_ready(launches_.size());
        return compile_loop_nest_(loop);
    }

    Stmt visit(const Allocate *op) override {
        if (in_stand_in_) temporaries_.insert(op->name);
        return IRMutator::visit(op);
    }

    /// Nothing uses those temporaries, so they get no memory.
    Expr visit(const Call *call) override {
        const auto *buffer = call->name == "halide_device_malloc" ? call->args[0].as<Variable>() : nullptr;
        return in_stand_in_ && buffer != nullptr && temporaries_.contains(buffer->name) ? 0 : IRMutator::visit(call);
    }

    /// No kernel may run between the outputs of another.
    void require_inputs_ready(size_t running) const {
        for (size_t i = 0; i < launches_.size(); i++)
            require(i == running || waiting_[i] == 0 || waiting_[i] == launches_[i].outputs.size(),
                    "another Func is computed between the outputs of the kernel that writes `",
                    plain_name(launches_[i].outputs[0].name()), "`; list those outputs next to each other");
    }

    std::vector<Launch> launches_;
    LoopNestCompiler compile_loop_nest_;
    std::vector<size_t> waiting_;
    Names temporaries_;
    bool in_stand_in_ = false;
};

} // namespace

Stmt call_runtime(const std::string &function, const std::vector<Expr> &arguments) {
    std::vector<Expr> all{Call::make(type_of<void *>(), Call::get_user_context, {}, Call::PureIntrinsic)};
    all.insert(all.end(), arguments.begin(), arguments.end());
    return call_extern_and_assert(function, all);
}

Stmt check_at_launch(const Expr &condition, const std::string &rule) {
    return AssertStmt::make(on_host(condition), Call::make(Int(32), "halide_error_requirement_failed",
                                                           {Expr(""), Expr(rule)}, Call::Extern));
}

void offload(Pipeline &pipeline, std::vector<Launch> launches, LoopNestCompiler compile_loop_nest) {
    for (const Launch &launch : launches) std::ranges::for_each(launch.outputs, schedule_stand_in);
    pipeline.add_custom_lowering_pass(new Offloader(std::move(launches), std::move(compile_loop_nest)));
    // Halide lifts loop invariants out of kernels, and the host has none of the device's builtins.
    pipeline.add_custom_lowering_pass(new ExpandBuiltins);
}

} // namespace sylvite::backend
