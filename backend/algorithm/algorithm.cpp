#include "backend/algorithm/algorithm.h"

#include "backend/algorithm/buffers.h"
#include "backend/algorithm/builtins.h"

namespace sylvite::backend {

LoopLevel locked(const LoopLevel &level) {
    LoopLevel copy;
    copy.set(level);
    return copy.lock();
}

bool is_computed_at_root(const Function &f) {
    return locked(f.schedule().compute_level()).is_root();
}

std::vector<Definition> stages_of(const Function &f) {
    std::vector<Definition> stages;
    if (f.has_extern_definition()) return stages;
    stages.push_back(f.definition());
    stages.insert(stages.end(), f.updates().begin(), f.updates().end());
    return stages;
}

bool has_loop_schedule(const Function &f) {
    return std::ranges::any_of(stages_of(f), [](const Definition &stage) {
        const auto is_serial = [](const Dim &loop) { return loop.for_type == ForType::Serial; };
        return !stage.schedule().splits().empty() || !std::ranges::all_of(stage.schedule().dims(), is_serial);
    });
}

std::string loop_name(const std::string &qualified) {
    return qualified.substr(qualified.rfind('.') + 1);
}

Expr first_index(const Parameter &buffer, int dimension) {
    struct Resolver : IRMutator {
        Names open; // A declaration may use its own value, as one that only rounds it does.

        Expr resolve(const Parameter &buffer, int dimension) {
            const Expr declared = buffer.min_constraint(dimension);
            const auto [entry, is_new] = open.insert(concat(buffer.name(), ".", dimension));
            if (!is_new) return 0;
            const Expr first = declared.defined() ? simplify(mutate(declared)) : 0;
            open.erase(entry);
            return first;
        }

        using IRMutator::visit;
        Expr visit(const Variable *var) override {
            const std::optional<BufferField> field = parse_buffer_field(var->name);
            return var->param.defined() && field && field->field == "min" ? resolve(var->param, field->dimension) : var;
        }
    };
    return Resolver().resolve(buffer, dimension);
}

Expr call_at_own_args(const Function &f, int value_index) {
    std::vector<Expr> args;
    args.reserve(f.args().size());
    for (const std::string &arg : f.args()) args.push_back(variable(arg));
    return Call::make(f, args, value_index);
}

Algorithm::Algorithm(const Pipeline &pipeline, bool zero_based) : zero_based_(zero_based) {
    std::vector<Function> outputs;
    for (const Func &output : pipeline.outputs()) {
        outputs.push_back(output.function());
        outputs_.insert(output.name());
    }
    const std::map<std::string, Function> environment = build_environment(outputs);
    for (const std::string &name : topological_order(outputs, environment)) funcs_.push_back(environment.at(name));
}

bool Algorithm::is_stored(const Function &f) const {
    return is_output(f) || f.has_extern_definition() || !locked(f.schedule().compute_level()).is_inlined();
}

bool Algorithm::is_inline_reduction(const Expr &e) const {
    const auto *call = e.as<Call>();
    if (call == nullptr || !call->func.defined() || call->call_type != Call::Halide) return false;
    const Function f(call->func);
    return f.has_update_definition() && !is_stored(f);
}

Expr Algorithm::rewrite(const Expr &e, const std::function<Expr(const Expr &)> &replacement_for) {
    struct Rewriter : IRGraphMutator {
        const std::function<Expr(const Expr &)> &replacement_for;
        ExprMap<std::string> &names;
        ExprMap<Expr> done;

        Rewriter(const std::function<Expr(const Expr &)> &replacement_for, ExprMap<std::string> &names)
            : replacement_for(replacement_for), names(names) {}

        using IRGraphMutator::mutate;
        Expr mutate(const Expr &node) override {
            if (const auto known = done.find(node); known != done.end()) return known->second;
            Expr result = replacement_for(node);
            if (!result.defined()) result = IRGraphMutator::mutate(node);
            if (const auto named = names.find(node); named != names.end()) names.emplace(result, named->second);
            return done[node] = result;
        }
    };
    return Rewriter(replacement_for, names_).mutate(e);
}

Expr Algorithm::replace(const Expr &e, const ExprMap<Expr> &replacements) {
    return rewrite(e, [&](const Expr &node) {
        const auto found = replacements.find(node);
        return found == replacements.end() ? Expr() : found->second;
    });
}

Expr Algorithm::bind(const Expr &e, const Bindings &variables) {
    return rewrite(e, [&](const Expr &node) {
        const auto *var = node.as<Variable>();
        return var != nullptr && variables.contains(var->name) ? variables.at(var->name) : Expr();
    });
}

Expr Algorithm::assuming(const Expr &e, const Expr &condition) {
    return rewrite(e, [&](const Expr &node) -> Expr {
        const auto *choice = node.as<Select>();
        if (choice == nullptr || !is_known_to_host(choice->condition)) return {};
        const Expr decided = simplify(choice->condition, true, Scope<Interval>::empty_scope(),
                                      Scope<ModulusRemainder>::empty_scope(), {condition});
        if (!is_const(decided)) return {};
        return assuming(is_const_one(decided) ? choice->true_value : choice->false_value, condition);
    });
}

Expr Algorithm::expand(const Expr &e) {
    return rewrite(mark_builtins(e), [&](const Expr &node) -> Expr {
        if (const auto *var = node.as<Variable>()) {
            const std::optional<BufferField> field = parse_buffer_field(var->name);
            const bool is_first = zero_based_ && var->param.defined() && field && field->field == "min";
            return is_first ? first_index(var->param, field->dimension) : Expr();
        }
        const auto *call = node.as<Call>();
        // rfactor() leaves a Func's calls to itself with only its name.
        if (call == nullptr || !call->func.defined() || call->call_type != Call::Halide) return {};
        const Function f(call->func);
        if (is_stored(f) || f.has_update_definition()) return {};
        Expr value = expand(call, f.definition());
        if (as_access(value) == nullptr && !is_const(value)) names_.emplace(value, plain_name(f.name()));
        return value;
    });
}

Expr Algorithm::expand(const Call *call, const Definition &definition) {
    const Function f(call->func);
    Bindings coordinates;
    for (size_t d = 0; d < call->args.size(); d++) coordinates[f.args()[d]] = expand(call->args[d]);
    return bind(expand(definition.values()[call->value_index]), coordinates);
}

std::vector<Expr> Algorithm::expand_all(const Function &f) {
    std::vector<Expr> all;
    if (f.has_extern_definition()) return all;
    for (const Expr &value : f.values()) all.push_back(expand(value));
    for (const Definition &update : f.updates()) {
        for (const Expr &value : update.values()) all.push_back(expand(value));
        for (const Expr &coordinate : update.args()) all.push_back(expand(coordinate));
        all.push_back(expand(update.predicate()));
    }
    return all;
}

Names Algorithm::reductions_within(const Function &f) {
    Names found;
    const std::function<void(const Expr &)> search = [&](const Expr &e) {
        for (const Expr &reduction : find_outermost(e, [&](const Expr &node) { return is_inline_reduction(node); })) {
            const auto *call = reduction.as<Call>();
            std::ranges::for_each(call->args, search);
            if (found.insert(call->name).second) std::ranges::for_each(expand_all(Function(call->func)), search);
        }
    };
    std::ranges::for_each(expand_all(f), search);
    return found;
}

std::optional<std::string> Algorithm::name_of(const Expr &e) const {
    const auto found = names_.find(e);
    return found == names_.end() ? std::nullopt : std::optional(found->second);
}

Expr Algorithm::min_of(const Function &f, int dimension) const {
    if (zero_based_ && is_output(f)) return first_index(f.output_buffers()[0], dimension);
    for (const Bound &bound : f.schedule().bounds())
        if (bound.var == f.args()[dimension] && bound.min.defined() && is_const(bound.min)) return bound.min;
    return buffer_field(buffer_name(f, 0), "min", dimension);
}

Expr Algorithm::extent_of(const Function &f, int dimension) {
    return buffer_field(buffer_name(f, 0), "extent", dimension);
}

} // namespace sylvite::backend
