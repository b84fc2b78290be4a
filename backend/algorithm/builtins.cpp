#include "backend/algorithm/builtins.h"

#include <sylvite/fp8.h>

namespace sylvite::backend {
namespace {

constexpr std::string_view decode_prefix = "sylvite_decode_", encode_prefix = "sylvite_encode_";

struct Builtin {
    std::string name;
    Expr pattern;
};

const std::vector<Builtin> &builtins() {
    static const Expr code = variable("x", UInt(8)), value = variable("x", Float(32));
    static const std::vector<Builtin> all = {
        {concat(decode_prefix, "e4m3"), substitute_in_all_lets(decode_e4m3(code))},
        {concat(decode_prefix, "e5m2"), substitute_in_all_lets(decode_e5m2(code))},
        {concat(encode_prefix, "e4m3"), substitute_in_all_lets(encode_e4m3(value))},
        {concat(encode_prefix, "e5m2"), substitute_in_all_lets(encode_e5m2(value))},
        {e2m1_builtin, substitute_in_all_lets(decode_e2m1(code))},
        {e8m0_builtin, substitute_in_all_lets(decode_e8m0(code))},
        {erf_builtin, substitute_in_all_lets(erf(value))},
    };
    return all;
}

class Marker : public IRGraphMutator {
public:
    using IRGraphMutator::mutate;
    Expr mutate(const Expr &e) override {
        if (const auto known = marked_.find(e); known != marked_.end()) return known->second;
        for (const Builtin &builtin : builtins()) {
            Expr argument;
            if (matches_pattern(builtin.pattern, e, argument))
                return marked_[e] = Call::make(e.type(), builtin.name, {mutate(argument)}, Call::PureExtern);
        }
        return IRGraphMutator::mutate(e);
    }

private:
    std::map<Expr, Expr, ExprCompare> marked_;
};

std::optional<std::string> format_after(const Expr &e, std::string_view prefix) {
    const auto *call = e.as<Call>();
    if (call == nullptr || call->call_type != Call::PureExtern || !call->name.starts_with(prefix)) return std::nullopt;
    return call->name.substr(prefix.size());
}

} // namespace

bool matches_pattern(const Expr &pattern, const Expr &e, Expr &argument) {
    if (pattern.type() != e.type()) return false;
    if (pattern.as<Variable>() != nullptr) {
        if (!argument.defined()) argument = e;
        return graph_equal(argument, e);
    }
    if (pattern.node_type() != e.node_type()) return false;
    if (const auto *call = pattern.as<Call>(); call != nullptr && call->name != e.as<Call>()->name) return false;
    const std::vector<Expr> wanted = children(pattern), given = children(e);
    if (wanted.empty()) return equal(pattern, e);
    return std::ranges::equal(wanted, given,
                              [&](const Expr &a, const Expr &b) { return matches_pattern(a, b, argument); });
}

Expr mark_builtins(const Expr &e) {
    return Marker().mutate(substitute_in_all_lets(e));
}

Expr expand_builtin(const Expr &e) {
    const auto *call = e.as<Call>();
    if (call == nullptr || call->call_type != Call::PureExtern) return e;
    const auto builtin = std::ranges::find(builtins(), call->name, &Builtin::name);
    if (builtin == builtins().end()) return e;
    return common_subexpression_elimination(graph_substitute("x", call->args[0], builtin->pattern));
}

bool is_builtin(const Expr &e, const char *name) {
    return e.as<Call>() != nullptr && e.as<Call>()->call_type == Call::PureExtern && e.as<Call>()->name == name;
}

std::optional<std::string> decoded_format(const Expr &e) {
    return format_after(e, decode_prefix);
}

std::optional<std::string> encoded_format(const Expr &e) {
    return format_after(e, encode_prefix);
}

} // namespace sylvite::backend
