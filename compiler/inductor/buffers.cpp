#include "compiler/inductor/buffers.h"

#include "backend/algorithm/buffers.h"

namespace sylvite::backend {

std::map<std::string, Parameter> inputs_read(const Pipeline &pipeline) {
    std::map<std::string, Parameter> inputs;
    const Algorithm algorithm(pipeline, true);
    const std::function<void(const Expr &)> collect = [&](const Expr &e) {
        for (const Expr &access : find_outermost(e, as_access)) {
            const auto *call = access.as<Call>();
            if (call->param.defined()) inputs.emplace(call->name, call->param);
            std::ranges::for_each(call->args, collect);
        }
    };
    for (const Function &f : algorithm.funcs())
        for (const Definition &stage : stages_of(f)) std::ranges::for_each(stage.values(), collect);
    return inputs;
}

Bindings constant_fields(const Pipeline &pipeline) {
    std::map<std::string, Parameter> buffers = inputs_read(pipeline);
    for (const Func &output : pipeline.outputs()) buffers.emplace(output.name(), output.output_buffer().parameter());
    Bindings fields;
    for (const auto &[name, buffer] : buffers)
        for (int d = 0; d < buffer.dimensions(); d++)
            for (const auto &[field, value] :
                 {std::pair("extent", buffer.extent_constraint(d)), std::pair("stride", buffer.stride_constraint(d))})
                if (value.defined() && is_const(value))
                    fields[buffer_field(name, field, d).as<Variable>()->name] = value;
    return fields;
}

} // namespace sylvite::backend
