#include "backend/host/wide_strides.h"

#include "backend/algorithm/buffers.h"

namespace sylvite::backend {
namespace {

/// Halide names the fields that it uses, and Sylvite's launches read them from the buffer.
std::optional<BufferField> as_stride(const Expr &e) {
    constexpr std::string_view suffix = ".buffer";
    if (const auto *var = e.as<Variable>()) {
        const std::optional<BufferField> field = parse_buffer_field(var->name);
        return field && field->field == "stride" ? field : std::nullopt;
    }
    const auto *call = e.as<Call>();
    if (call == nullptr || call->name != Call::buffer_get_stride) return std::nullopt;
    const auto *buffer = call->args[0].as<Variable>();
    if (buffer == nullptr || !buffer->name.ends_with(suffix)) return std::nullopt;
    return BufferField{buffer->name.substr(0, buffer->name.size() - suffix.size()), "stride",
                       static_cast<int>(as_const_int(call->args[1]).value_or(0))};
}

class WidenStrides : public IRMutator {
public:
    explicit WidenStrides(Names &buffers) : all_(buffers), wide_(buffers) {}

    Stmt mutate(const Stmt &s) override {
        if (in_body_) return IRMutator::mutate(s);
        const ScopedValue<bool> inside(in_body_, true);
        Stmt body = IRMutator::mutate(s);
        for (const auto &[name, stride] : used_) body = LetStmt::make(name, read_wide(stride), body);
        return body;
    }

    Expr mutate(const Expr &e) override {
        if (const std::optional<BufferField> stride = own_stride(e)) wide_.erase(stride->buffer);
        return IRMutator::mutate(e);
    }

private:
    using IRMutator::visit;

    [[nodiscard]] std::optional<BufferField> own_stride(const Expr &e) const {
        const std::optional<BufferField> stride = as_stride(e);
        return stride && all_.contains(stride->buffer) ? stride : std::nullopt;
    }

    static Expr read_wide(const BufferField &stride) {
        return Call::make(Int(64), "sylvite_wide_stride",
                          {variable(stride.buffer + ".buffer", type_of<halide_buffer_t *>()), stride.dimension},
                          Call::Extern);
    }

    Expr visit(const Cast *op) override {
        const std::optional<BufferField> stride = own_stride(op->value);
        if (!stride || op->type != Int(64)) return IRMutator::visit(op);
        const std::string name = concat(stride->buffer, ".wide_stride.", stride->dimension);
        used_.emplace(name, *stride);
        return variable(name, Int(64));
    }

    /// Halide has already turned a vector of offsets into this.
    Expr visit(const Call *op) override {
        if (!op->is_intrinsic(Call::widening_mul) || op->type.element_of() != Int(64)) return IRMutator::visit(op);
        const auto *repeated = op->args[1].as<Broadcast>();
        if (repeated == nullptr || !own_stride(repeated->value)) return IRMutator::visit(op);
        return cast(op->type, mutate(op->args[0])) * mutate(cast<int64_t>(repeated->value));
    }

    /// A wide stride's narrow part is not 1 either.
    [[nodiscard]] bool tests_density(const Expr &a, const Expr &b) const { return own_stride(a) && is_const_one(b); }
    Expr visit(const EQ *op) override { return tests_density(op->a, op->b) ? Expr(op) : IRMutator::visit(op); }
    Expr visit(const NE *op) override { return tests_density(op->a, op->b) ? Expr(op) : IRMutator::visit(op); }

    Stmt visit(const LetStmt *op) override {
        if (!own_stride(variable(op->name))) return IRMutator::visit(op);
        return LetStmt::make(op->name, op->value, mutate(op->body));
    }

    Stmt visit(const Allocate *op) override {
        Stmt allocation = IRMutator::visit(op);
        Expr stride = make_one(Float(64));
        for (size_t d = 0; d + 1 < op->extents.size(); d++) stride *= cast<double>(op->extents[d]);
        const Expr fits = simplify(stride <= make_const(Float(64), INT32_MAX));
        if (op->extents.size() < 3 || is_const_one(fits)) return allocation;
        const std::string rule =
            concat("the intermediate `", plain_name(op->name), "` needs a stride above ", INT32_MAX);
        const Expr failure =
            Call::make(Int(32), "halide_error_requirement_failed", {Expr(""), Expr(rule)}, Call::Extern);
        return Block::make(AssertStmt::make(fits, failure), allocation);
    }

    const Names all_;
    Names &wide_;
    std::map<std::string, BufferField> used_;
    bool in_body_ = false;
};

} // namespace

void add_wide_strides_pass(Pipeline &pipeline, Names &buffers) {
    pipeline.add_custom_lowering_pass(new WidenStrides(buffers));
}

} // namespace sylvite::backend
