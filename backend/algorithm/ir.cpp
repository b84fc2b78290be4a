#include "backend/algorithm/ir.h"

#include <regex>

namespace sylvite::backend {

std::vector<Expr> children(const Expr &e) {
    struct Collector : IRGraphVisitor {
        std::vector<Expr> found;
        using IRGraphVisitor::include;
        void include(const Expr &child) override { found.push_back(child); }
    } collector;
    e.accept(&collector);
    return collector.found;
}

std::vector<Expr> find_outermost(const Expr &e, const std::function<bool(const Expr &)> &wanted) {
    std::vector<Expr> found;
    std::set<const IRNode *> seen;
    const std::function<void(const Expr &)> search = [&](const Expr &node) {
        if (!seen.insert(node.get()).second) return;
        if (!wanted(node)) {
            for (const Expr &child : children(node)) search(child);
        } else if (std::ranges::none_of(found, [&](const Expr &other) { return graph_equal(node, other); })) {
            found.push_back(node);
        }
    };
    search(e);
    return found;
}

bool contains(const Expr &e, const std::function<bool(const Expr &)> &wanted) {
    return !find_outermost(e, wanted).empty();
}

bool uses(const Expr &e, const Names &variables) {
    return contains(e, [&](const Expr &node) {
        const auto *var = node.as<Variable>();
        return var != nullptr && variables.contains(var->name);
    });
}

const Call *as_access(const Expr &e) {
    const auto *call = e.as<Call>();
    return call != nullptr && (call->call_type == Call::Image || call->call_type == Call::Halide) ? call : nullptr;
}

bool has_access(const Expr &e) {
    return contains(e, as_access);
}

bool is_known_to_host(const Expr &e) {
    return !contains(e, [](const Expr &node) {
        const auto *var = node.as<Variable>();
        return as_access(node) != nullptr || (var != nullptr && !var->param.defined());
    });
}

Expr relaxed(const Expr &e) {
    const auto *call = e.as<Call>();
    return call != nullptr && call->is_strict_float_intrinsic() ? unstrictify_float(call) : e;
}

Expr variable(const std::string &name, Type type) {
    return Variable::make(type, name);
}

bool has_func(const std::vector<Function> &funcs, const std::string &name) {
    return std::ranges::count(funcs, name, &Function::name) > 0;
}

std::string plain_name(const std::string &name) {
    static const std::regex suffix(R"(\$[0-9]+)");
    return std::regex_replace(name, suffix, "");
}

std::string identifier(const std::string &name) {
    std::string result = plain_name(name);
    for (char &c : result)
        if (std::isalnum(static_cast<unsigned char>(c)) == 0) c = '_';
    return result.empty() || std::isalpha(static_cast<unsigned char>(result[0])) == 0 ? "v" + result : result;
}

std::string quoted(const Expr &e) {
    constexpr size_t longest = 240;
    const std::string text = plain_name(concat(common_subexpression_elimination(e)));
    return "`" + (text.size() > longest ? text.substr(0, longest) + "..." : text) + "`";
}

} // namespace sylvite::backend
