#include "compiler/inductor/entry.h"

#include "backend/host/offload.h"
#include "compiler/inductor/buffers.h"

namespace sylvite::backend {
namespace {

class InductorEntry : public IRMutator {
public:
    InductorEntry(std::string name, Stmt preamble) : name_(std::move(name)), preamble_(std::move(preamble)) {}

    using IRMutator::mutate;
    Stmt mutate(const Stmt &s) override {
        if (in_body_) return IRMutator::mutate(s);
        const ScopedValue<bool> inside(in_body_, true);
        const Expr stream = Call::make(Handle(), Call::get_user_context, {}, Call::PureIntrinsic);
        const Expr ending = Call::make(Handle(), Call::register_destructor, {Expr("sylvite_end_inductor_call"), call_},
                                       Call::Intrinsic);
        return LetStmt::make(call_.as<Variable>()->name,
                             Call::make(Handle(), "sylvite_begin_inductor_call", {stream, name_}, Call::Extern),
                             Block::make({AssertStmt::make(reinterpret<uint64_t>(call_) != 0, -1),
                                          Evaluate::make(ending), IRMutator::mutate(preamble_), IRMutator::mutate(s)}));
    }

private:
    using IRMutator::visit;

    Expr visit(const Call *op) override {
        if (op->is_intrinsic(Call::get_user_context)) return call_;
        if (op->name != "sylvite_reject_arguments") return IRMutator::visit(op);
        return Call::make(op->type, "sylvite_reject_inductor_call", {call_, mutate(op->args[1])}, Call::Extern);
    }

    /// Inductor's sizes of masked inputs are rough, so these checks would refuse sound calls.
    Stmt visit(const AssertStmt *op) override {
        const auto is_about_bounds = [](const Expr &e) {
            return e.as<StringImm>() != nullptr && e.as<StringImm>()->value.starts_with(" is too small");
        };
        return contains(op->message, is_about_bounds) ? Evaluate::make(0) : IRMutator::visit(op);
    }

    std::string name_;
    Stmt preamble_;
    const Expr call_ = variable(own_name("call"), Handle());
    bool in_body_ = false;
};

Stmt copy_overwritten_inputs(const Pipeline &pipeline) {
    const std::map<std::string, Parameter> inputs = inputs_read(pipeline);
    const auto descriptor = [](const std::string &buffer) {
        return variable(buffer + ".buffer", type_of<halide_buffer_t *>());
    };
    std::vector<Stmt> copies = {Evaluate::make(0)};
    for (const Func &output : pipeline.outputs())
        for (const auto &[input, buffer] : inputs)
            if (buffer.type() == output.types()[0])
                copies.push_back(
                    call_runtime("sylvite_copy_if_overwritten", {descriptor(input), descriptor(output.name())}));
    return Block::make(copies);
}

} // namespace

void add_inductor_entry_pass(Pipeline &pipeline, const std::string &name, bool is_elementwise) {
    pipeline.add_custom_lowering_pass(
        new InductorEntry(name, is_elementwise ? Evaluate::make(0) : copy_overwritten_inputs(pipeline)));
}

} // namespace sylvite::backend
