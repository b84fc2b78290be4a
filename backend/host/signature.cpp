#include "backend/host/signature.h"

#include "backend/algorithm/buffers.h"
#include "backend/algorithm/builtins.h"

namespace sylvite::backend {
namespace {

class ShapeFinder {
public:
    ShapeFinder(const Pipeline &pipeline, const std::vector<Parameter> &inputs)
        : algorithm_(pipeline, true), inputs_(inputs) {
        for (const Func &output : pipeline.outputs()) outputs_.push_back(output.function());
    }

    OutputShapes find() {
        for (const Function &f : outputs_) {
            std::vector<std::string> sizes;
            for (int d = f.dimensions(); d-- > 0;) {
                sizes.push_back(size_of(f, d).value_or("?"));
                if (sizes.back() != "?") continue;
                shapes_.gaps.push_back(concat(
                    "the size of `", plain_name(f.name()), "` along `", plain_name(f.args()[d]),
                    "` does not follow from the inputs; index one by that variable alone, or declare the size by ",
                    "arithmetic on theirs, with output_buffer().dim(", d, ").set_extent()"));
            }
            for (const Parameter &buffer : f.output_buffers())
                shapes_.formulas[plain_name(buffer.name())] = join(sizes, ",");
        }
        std::ranges::for_each(algorithm_.funcs(), [&](const Function &f) { equate_reduced_sizes(f); });
        for (const auto &[one, other] : equal_)
            shapes_.equal_sizes.push_back({one.first, axis_of(one), other.first, axis_of(other)});
        return shapes_;
    }

private:
    using InputDimension = std::pair<int, int>;

    /// The inputs' dimensions that a variable indexes: by itself, or through some arithmetic.
    struct Reach {
        std::set<InputDimension> directly, otherwise;

        [[nodiscard]] std::vector<InputDimension> only_directly() const {
            std::vector<InputDimension> found;
            std::ranges::set_difference(directly, otherwise, std::back_inserter(found));
            return found;
        }
    };

    [[nodiscard]] std::optional<int> input_index(const Parameter &parameter) const {
        const auto found =
            std::ranges::find_if(inputs_, [&](const Parameter &input) { return input.same_as(parameter); });
        return found == inputs_.end() ? std::nullopt : std::optional(static_cast<int>(found - inputs_.begin()));
    }

    [[nodiscard]] int axis_of(InputDimension at) const { return inputs_[at.first].dimensions() - 1 - at.second; }

    static bool computes_with(const Expr &e, const std::string &name) {
        if (as_access(e) != nullptr) return false; // A loaded index says nothing of the variable's range.
        if (const auto *var = e.as<Variable>()) return var->name == name;
        return std::ranges::any_of(
            find_outermost(
                e, [&](const Expr &node) { return as_access(node) != nullptr || node.as<Variable>() != nullptr; }),
            [&](const Expr &leaf) { return computes_with(leaf, name); });
    }

    void follow(const Function &f, const Expr &e, const std::string &name, Reach &reach) {
        for (const Expr &access : find_outermost(e, as_access)) {
            const auto *call = access.as<Call>();
            for (int d = 0; d < std::ssize(call->args); d++) {
                const Expr &index = call->args[d];
                follow(f, index, name, reach);
                if (call->name == f.name() || !computes_with(index, name)) continue;
                Reach further;
                if (call->func.defined()) further = reach_of(Function(call->func), d);
                if (const std::optional<int> input = input_index(call->param))
                    (is_const_zero(first_index(call->param, d)) ? further.directly : further.otherwise)
                        .emplace(*input, d);
                (index.as<Variable>() != nullptr ? reach.directly : reach.otherwise).merge(further.directly);
                reach.otherwise.merge(further.otherwise);
            }
        }
    }

    void follow(const Function &f, const Definition &stage, const std::string &name, Reach &reach) {
        for (const std::vector<Expr> &exprs : {stage.values(), stage.args(), {stage.predicate()}})
            for (const Expr &e : exprs) follow(f, substitute_in_all_lets(e), name, reach);
    }

    const Reach &reach_of(const Function &f, int dimension) {
        const auto [entry, is_new] = reaches_.try_emplace({f.name(), dimension});
        for (const Definition &stage : is_new ? stages_of(f) : std::vector<Definition>())
            follow(f, stage, f.args()[dimension], entry->second);
        return entry->second;
    }

    void equate(const std::vector<InputDimension> &all, InputDimension first) {
        for (const InputDimension &other : all)
            if (other != first && !equal_.contains({first, other})) equal_.emplace(other, first);
    }

    /// An RVar that spans one input must span the others that it indexes.
    void equate_reduced_sizes(const Function &f) {
        for (const Definition &update : f.updates()) {
            for (const ReductionVariable &r : update.schedule().rvars()) {
                const auto *extent = r.extent.as<Variable>();
                const auto field = extent != nullptr ? parse_buffer_field(extent->name) : std::nullopt;
                const auto input = field && field->field == "extent" ? input_index(extent->param) : std::nullopt;
                if (!input || !is_const_zero(simplify(algorithm_.expand(r.min)))) continue;
                Reach reach;
                follow(f, update, r.var, reach);
                equate(reach.only_directly(), {*input, field->dimension});
            }
        }
    }

    std::optional<std::string> size_of(const Function &f, int dimension) {
        is_circular_ = !open_.emplace(f.name(), dimension).second;
        if (is_circular_) return std::nullopt;
        std::vector<Expr> declared = {f.output_buffers()[0].extent_constraint(dimension)};
        for (const Bound &bound : f.schedule().bounds())
            if (bound.var == f.args()[dimension]) declared.push_back(bound.extent);
        std::optional<std::string> size;
        for (const Expr &extent : declared)
            if (!size && extent.defined()) size = postfix(substitute_in_all_lets(extent));
        open_.erase({f.name(), dimension});
        if (size || (std::ranges::any_of(declared, &Expr::defined) && !is_circular_)) return size;

        const std::vector<InputDimension> alike = reach_of(f, dimension).only_directly();
        if (alike.empty() || !is_const_zero(algorithm_.min_of(f, dimension))) return std::nullopt;
        equate(alike, alike[0]);
        return concat("#", alike[0].first, ".", axis_of(alike[0]));
    }

    std::optional<std::string> postfix_of_variable(const Variable *var) {
        const std::optional<BufferField> field = parse_buffer_field(var->name);
        const std::optional<int> input = input_index(var->param);
        if (!field) return input ? std::optional(concat("#", *input)) : std::nullopt;
        if (field->field == "min" && var->param.defined()) return postfix(first_index(var->param, field->dimension));
        if (field->field != "extent") return std::nullopt;
        if (input) return concat("#", *input, ".", axis_of({*input, field->dimension}));
        for (const Function &f : outputs_)
            for (const Parameter &buffer : f.output_buffers())
                if (buffer.same_as(var->param)) return size_of(f, field->dimension);
        return std::nullopt;
    }

    std::optional<std::string> postfix(const Expr &e) {
        static const std::map<IRNodeType, const char *> operations = {
            {IRNodeType::Add, "+"}, {IRNodeType::Sub, "-"},   {IRNodeType::Mul, "*"},  {IRNodeType::Div, "/"},
            {IRNodeType::Mod, "%"}, {IRNodeType::Min, "min"}, {IRNodeType::Max, "max"}};
        if (e.type().is_float()) return std::nullopt;
        if (const std::optional<int64_t> value = as_const_int(e)) return concat(*value);
        if (const std::optional<uint64_t> value = as_const_uint(e)) return concat(*value);
        if (const auto *var = e.as<Variable>()) return postfix_of_variable(var);
        if (const auto *cast = e.as<Cast>(); cast != nullptr && e.type().bits() >= 32) return postfix(cast->value);
        if (!operations.contains(e.node_type())) return std::nullopt;
        const std::vector<Expr> operands = children(e);
        const std::optional<std::string> a = postfix(operands[0]), b = postfix(operands[1]);
        return a && b ? std::optional(concat(*a, " ", *b, " ", operations.at(e.node_type()))) : std::nullopt;
    }

    Algorithm algorithm_;
    const std::vector<Parameter> &inputs_;
    std::vector<Function> outputs_;
    std::map<std::pair<std::string, int>, Reach> reaches_;
    std::set<std::pair<std::string, int>>
        open_; // A declaration may use its own value, as one that only rounds it does.
    std::set<std::pair<InputDimension, InputDimension>> equal_;
    bool is_circular_ = false;
    OutputShapes shapes_;
};

} // namespace

OutputShapes infer_output_shapes(const Pipeline &pipeline, const std::vector<Parameter> &inputs) {
    return ShapeFinder(pipeline, inputs).find();
}

std::map<std::string, std::string> fp8_formats(const Pipeline &pipeline) {
    Algorithm algorithm(pipeline, true);
    std::map<std::string, Names> all_uses;
    std::set<Expr, ExprCompare> seen;
    const std::function<void(const Expr &)> search = [&](const Expr &e) {
        if (!seen.insert(e).second) return;
        const std::optional<std::string> format = decoded_format(e);
        const Call *access = as_access(format ? e.as<Call>()->args[0] : e);
        if (access != nullptr && access->param.defined())
            all_uses[plain_name(access->name)].insert(format.value_or(""));
        std::ranges::for_each(access != nullptr ? access->args : children(e), search);
    };
    for (const Function &f : algorithm.funcs()) {
        if (algorithm.is_stored(f) || f.has_update_definition()) std::ranges::for_each(algorithm.expand_all(f), search);
        for (const Definition &stage : algorithm.is_output(f) ? stages_of(f) : std::vector<Definition>())
            for (int i = 0; i < f.outputs(); i++)
                if (!is_undef(stage.values()[i]))
                    all_uses[plain_name(f.output_buffers()[i].name())].insert(
                        encoded_format(algorithm.expand(stage.values()[i])).value_or(""));
    }
    std::map<std::string, std::string> formats;
    for (const auto &[name, used] : all_uses)
        if (used.size() == 1 && !used.begin()->empty()) formats[name] = *used.begin();
    return formats;
}

} // namespace sylvite::backend
