#include "backend/host/first_indices.h"

#include "backend/algorithm/algorithm.h"
#include "backend/algorithm/buffers.h"

namespace sylvite::backend {
namespace {

class FirstIndices : public IRMutator {
public:
    /// By the name of a buffer's descriptor: the buffer whose declarations it follows.
    std::map<std::string, Parameter> declared_by;

private:
    using IRMutator::visit;

    Expr visit(const Call *op) override {
        const auto *descriptor = op->name == Call::buffer_get_min ? op->args[0].as<Variable>() : nullptr;
        if (descriptor == nullptr || !declared_by.contains(descriptor->name)) return IRMutator::visit(op);
        const Expr first =
            first_index(declared_by.at(descriptor->name), static_cast<int>(as_const_int(op->args[1]).value_or(0)));
        return is_const_zero(first) ? op : on_host(first);
    }
};

} // namespace

void declare_bounded_outputs(const Pipeline &pipeline) {
    for (const Func &output : pipeline.outputs()) {
        const Function f = output.function();
        Parameter buffer = f.output_buffers()[0];
        for (const Bound &bound : f.schedule().bounds()) {
            const auto dimension = static_cast<int>(std::ranges::find(f.args(), bound.var) - f.args().begin());
            if (bound.min.defined() && !is_const_zero(bound.min) && !buffer.min_constraint(dimension).defined())
                buffer.set_min_constraint(dimension, bound.min);
        }
    }
}

void add_first_indices_pass(Pipeline &pipeline, const std::vector<Parameter> &buffers) {
    auto *pass = new FirstIndices;
    pipeline.add_custom_lowering_pass(pass);
    for (const Parameter &buffer : buffers) pass->declared_by[buffer.name() + ".buffer"] = buffer;
    // The buffers of a Tuple all follow the first.
    for (const Func &output : pipeline.outputs())
        for (const Parameter &buffer : output.function().output_buffers())
            pass->declared_by[buffer.name() + ".buffer"] = output.function().output_buffers()[0];
}

} // namespace sylvite::backend
