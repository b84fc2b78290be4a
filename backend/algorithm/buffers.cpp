#include "backend/algorithm/buffers.h"

#include <regex>

namespace sylvite::backend {
namespace {

Expr descriptor(const std::string &buffer) {
    return variable(buffer + ".buffer", type_of<halide_buffer_t *>());
}

bool is_linear(const Expr &e, const Names &variables) {
    const auto both_linear = [&](const auto *op) { return is_linear(op->a, variables) && is_linear(op->b, variables); };
    if (!uses(e, variables)) return !has_access(e);
    if (const auto *op = e.as<Add>()) return both_linear(op);
    if (const auto *op = e.as<Sub>()) return both_linear(op);
    if (const auto *op = e.as<Mul>()) return both_linear(op) && !(uses(op->a, variables) && uses(op->b, variables));
    return e.as<Variable>() != nullptr;
}

Expr offset_of(const std::string &buffer, const std::vector<Expr> &coordinates) {
    Expr offset = make_zero(Int(64));
    for (int d = 0; d < std::ssize(coordinates); d++)
        offset += cast<int64_t>(coordinates[d]) * cast<int64_t>(buffer_field(buffer, "stride", d));
    return offset;
}

} // namespace

std::string buffer_name(const Function &f, int value_index) {
    return f.outputs() == 1 ? f.name() : concat(f.name(), ".", value_index);
}

std::string buffer_name(const Call *access) {
    require(!access->image.defined(), "the constant Buffer `", plain_name(access->name),
            "` is read on the GPU, which Sylvite does not support; pass it as an Input");
    return access->call_type == Call::Halide ? buffer_name(Function(access->func), access->value_index) : access->name;
}

std::optional<BufferField> parse_buffer_field(const std::string &name) {
    static const std::regex form(R"((.+)\.(min|extent|stride)\.([0-9]+))");
    std::smatch parts;
    if (!std::regex_match(name, parts, form)) return std::nullopt;
    return BufferField{parts[1], parts[2], std::stoi(parts[3])};
}

Expr buffer_field(const std::string &buffer, const std::string &field, int dimension) {
    return variable(concat(buffer, ".", field, ".", dimension));
}

Expr on_host(const Expr &e) {
    struct FieldReader : IRMutator {
        using IRMutator::visit;
        Expr visit(const Variable *var) override {
            const std::optional<BufferField> field = parse_buffer_field(var->name);
            if (!field) return var;
            return Call::make(Int(32), "_halide_buffer_get_" + field->field,
                              {descriptor(field->buffer), field->dimension}, Call::Extern);
        }
    };
    return FieldReader().mutate(simplify(common_subexpression_elimination(e)));
}

Expr device_address(const std::string &buffer) {
    return cast<int64_t>(Call::make(UInt(64), Call::buffer_get_device, {descriptor(buffer)}, Call::Extern));
}

Expr origin_address(const Call *access) {
    const std::string buffer = buffer_name(access);
    std::vector<Expr> mins;
    mins.reserve(access->args.size());
    for (int d = 0; d < std::ssize(access->args); d++) mins.push_back(buffer_field(buffer, "min", d));
    return device_address(buffer) - offset_of(buffer, mins) * access->type.bytes();
}

std::optional<LinearAccess> as_linear_access(const Expr &e, const Names &variables) {
    const Call *access = as_access(e);
    if (access == nullptr) return std::nullopt;
    if (!std::ranges::all_of(access->args, [&](const Expr &arg) { return is_linear(arg, variables); }))
        return std::nullopt;

    const auto coordinates_with_one_at = [&](const std::string &chosen) {
        std::map<std::string, Expr> values;
        for (const std::string &name : variables) values[name] = name == chosen ? 1 : 0;
        return substitute(values, access->args);
    };
    const std::string buffer = buffer_name(access);
    const std::vector<Expr> corner = coordinates_with_one_at("");
    LinearAccess linear{origin_address(access) + offset_of(buffer, corner) * access->type.bytes(), {}};
    for (const std::string &name : variables) {
        std::vector<Expr> step = coordinates_with_one_at(name);
        for (size_t d = 0; d < step.size(); d++) step[d] = simplify(step[d] - corner[d]);
        linear.strides[name] = simplify(offset_of(buffer, step));
    }
    return linear;
}

} // namespace sylvite::backend
