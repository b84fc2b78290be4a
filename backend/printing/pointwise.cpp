#include "backend/printing/pointwise.h"

#include "abi/narrow_indices.h"
#include "backend/algorithm/buffers.h"
#include "backend/algorithm/reductions.h"
#include "backend/printing/scalar.h"

namespace sylvite::backend {
namespace {

struct NarrowingChoice {
    Expr value;
    std::string if_true, if_false;
};

/// A select between two 16-bit formats of one value. That is too little work to be worth a branch.
std::optional<NarrowingChoice> as_choice_of_narrowings(const Expr &e) {
    const auto narrowing = [](const Expr &arm) {
        return as_narrowing(arm.as<Reinterpret>() != nullptr ? arm.as<Reinterpret>()->value : arm);
    };
    const auto *choice = e.as<Select>();
    if (choice == nullptr || e.type().bits() != 16) return std::nullopt;
    const auto if_true = narrowing(choice->true_value), if_false = narrowing(choice->false_value);
    if (!if_true || !if_false || !graph_equal(if_true->first, if_false->first)) return std::nullopt;
    return NarrowingChoice{if_true->first, if_true->second, if_false->second};
}

} // namespace

void PointwisePrinter::define(const Expr &e, const std::string &text) {
    known_[e] = text;
    varies_[e] = false;
}

void PointwisePrinter::define_varying(const Expr &e, const std::string &text) {
    known_[e] = text;
    varies_[e] = true;
}

void PointwisePrinter::define_loader(const Expr &e, const std::string &call) {
    loaders_[e] = call;
    varies_[e] = true;
}

bool PointwisePrinter::varies(const Expr &e) {
    if (const auto found = varies_.find(e); found != varies_.end()) return found->second;
    return varies_[e] = std::ranges::any_of(children(e), [&](const Expr &child) { return varies(child); });
}

bool PointwisePrinter::is_branch(const Expr &e) {
    const auto *choice = e.as<Select>();
    return choice != nullptr && !known_.contains(e) && !varies(choice->condition) && (varies(e) || has_access(e));
}

void PointwisePrinter::count_uses(const Expr &e) {
    if (uses_[e]++ > 0 || known_.contains(e)) return;
    for (const Expr &child : children(e)) count_uses(child);
}

ExprSet PointwisePrinter::always_needed(const Expr &root) {
    ExprSet needed;
    const std::function<void(const Expr &)> add = [&](const Expr &e) {
        if (!needed.insert(e).second || known_.contains(e) || loaders_.contains(e)) return;
        if (!is_branch(e)) {
            std::ranges::for_each(children(e), add);
            return;
        }
        const auto *choice = e.as<Select>();
        add(choice->condition);
        const ExprSet if_true = always_needed(choice->true_value);
        for (const Expr &shared : always_needed(choice->false_value))
            if (if_true.contains(shared)) needed.insert(shared);
    };
    add(root);
    return needed;
}

void PointwisePrinter::expect(const Expr &e) {
    count_uses(e);
    needed_.merge(always_needed(e));
}

std::string PointwisePrinter::value(const Expr &e) {
    expect(e);
    return print(e);
}

std::string PointwisePrinter::declare(const Expr &e) {
    const Call *access = as_access(e);
    std::string name =
        code_.fresh(identifier(algorithm_.name_of(e).value_or(access != nullptr ? access->name : "value")));
    code_.line(type_name(e.type()), " ", name, varies(e) ? "[" + size_ + "]" : "", ";");
    known_[e] = varies(e) ? name + "[i]" : name;
    return name;
}

void PointwisePrinter::assign(const Expr &e, const std::string &name, const std::string &text) {
    code_.line(varies(e) ? "EACH (i, " + size_ + ") " + name + "[i]" : name, " = ", text, ";");
}

void PointwisePrinter::branch(const Select *choice, const std::function<void(const Expr &)> &print_arm) {
    // What is needed either way must outlive the arms.
    const auto outlives = [&](const Expr &e) { return needed_.contains(e) || known_.contains(e); };
    for (const Expr &arm : {choice->true_value, choice->false_value})
        for (const Expr &shared : find_outermost(arm, outlives)) print(shared);

    code_.open("if (", print(choice->condition), ")");
    for (const bool first : {true, false}) {
        const Expr &arm = first ? choice->true_value : choice->false_value;
        const ExprMap<std::string> known_outside = known_;
        const ExprSet needed_outside = needed_;
        if (!first) code_.open_else();
        needed_.merge(always_needed(arm));
        print_arm(arm);
        known_ = known_outside;
        needed_ = needed_outside;
    }
    code_.close();
}

void PointwisePrinter::loop(const Expr &fold, int unrolling) {
    const Reduction reduction = match_reduction(algorithm_, fold);
    const ReductionVariable &r = reduction.domain[0];
    require(is_known_to_host(r.min) && is_known_to_host(r.extent), "the RDom of `", plain_name(reduction.func.name()),
            "` must depend only on sizes and scalar inputs");
    const std::string initial = value(reduction.initial), first = value(r.min), count = value(r.extent);
    const std::string name = declare(fold), counter = code_.fresh("r");
    assign(fold, name, initial);
    code_.line("#pragma unroll ", unrolling);
    code_.open("for (int ", counter, " = 0; ", counter, " < ", count, "; ", counter, "++)");
    PointwisePrinter body = *this; // What it declares ends with the loop.
    body.define(variable(r.var), concat("(", first, " + ", counter, ")"));
    assign(fold, name, body.value(folded(reduction.fold, fold, reduction.term)));
    code_.close();
}

std::string PointwisePrinter::element(const Call *access) {
    require(!algorithm_.is_inline_reduction(access), "the reduction `", plain_name(access->name),
            "` can't be computed inside this kernel; give it compute_root()");
    const std::string buffer = buffer_name(access);
    Expr span = make_zero(Int(64));
    for (int d = 0; d < std::ssize(access->args); d++)
        span += cast<int64_t>(abs(buffer_field(buffer, "stride", d))) * buffer_field(buffer, "extent", d);
    const bool is_narrow = arguments_.as_constant(span).value_or(INT64_MAX) < abi::narrow_index_limit;
    std::vector<std::string> offsets;
    for (int d = 0; d < std::ssize(access->args); d++) {
        const Expr stride = buffer_field(buffer, "stride", d);
        offsets.push_back(
            concat(is_narrow ? "i32(" : "i64(", print(access->args[d]), ") * ",
                   arguments_.scalar(stride.as<Variable>()->name, cast(is_narrow ? Int(32) : stride_type_, stride))));
    }
    return concat(arguments_.pointer(buffer, access->type, origin_address(access)), "[",
                  offsets.empty() ? "0" : join(offsets, " + "), "]");
}

/// A product that only one sum uses is fused with it.
std::string PointwisePrinter::operation(const Expr &e) {
    const bool subtracts = e.as<Sub>() != nullptr;
    const std::vector<Expr> terms = children(e);
    for (size_t i = 0; e.type() == Float(32) && (subtracts || e.as<Add>() != nullptr) && i < 2; i++) {
        const auto *product = terms[i].as<Mul>();
        if (product == nullptr || known_.contains(product) || uses_[product] != 1 || varies(product) != varies(e))
            continue;
        const std::string a = print(product->a), b = print(product->b), other = print(terms[1 - i]);
        return concat("fmaf(", subtracts && i == 1 ? "-" : "", a, ", ", b, ", ", subtracts && i == 0 ? "-" : "", other,
                      ")");
    }
    return print_operation(e, [&](const Expr &operand) { return print(operand); });
}

std::string PointwisePrinter::print(const Expr &e) {
    if (const auto found = known_.find(e); found != known_.end()) return found->second;
    if (const auto *var = e.as<Variable>()) return arguments_.scalar(var->name, e);
    if (e.as<Let>() != nullptr) return value(substitute_in_all_lets(e));
    if (loaders_.contains(e)) {
        const std::string name = declare(e);
        code_.line(loaders_.at(e), name, ");");
    } else if (const int unrolling = unrolling_of_fold(algorithm_, e); unrolling > 0) {
        loop(e, unrolling);
    } else if (is_branch(e)) {
        const std::string name = declare(e);
        branch(e.as<Select>(), [&](const Expr &arm) { assign(e, name, print(arm)); });
    } else {
        const Call *access = as_access(e);
        std::string text = access != nullptr ? element(access) : operation(e);
        // The compiler does not merge repeats of an exact division, so a call that is the same for all is made once.
        const bool is_shared_call = e.as<Call>() != nullptr && !varies(e);
        if (is_const(e) || (access == nullptr && uses_[e] == 1 && !algorithm_.name_of(e) && !is_shared_call))
            return text;
        assign(e, declare(e), text);
    }
    return known_.at(e);
}

std::string PointwisePrinter::array(const Expr &e) {
    const std::string text = uses_.contains(e) ? print(e) : value(e);
    std::string name = code_.fresh("result");
    code_.line(type_name(e.type()), " ", name, "[", size_, "];");
    code_.line("EACH (i, ", size_, ") ", name, "[i] = ", text, ";");
    return name;
}

void PointwisePrinter::pack(const Expr &e, const std::string &target) {
    expect(e);
    // A final conversion is kept in sight, since it is much faster on pairs.
    const std::function<void(const Expr &)> print_packed = [&](const Expr &result) {
        if (const auto *bits = result.as<Reinterpret>()) {
            print_packed(bits->value);
        } else if (const auto choice = as_choice_of_narrowings(result); choice && is_branch(result)) {
            const std::string values = array(choice->value), condition = print(result.as<Select>()->condition);
            code_.line(target, ".template set_narrowed<", choice->if_true, ", ", choice->if_false, ">(", values, ", ",
                       condition, ");");
        } else if (is_branch(result)) {
            branch(result.as<Select>(), print_packed);
        } else if (const auto narrowing = as_narrowing(result); narrowing && !known_.contains(result)) {
            const std::string values = array(narrowing->first);
            code_.line(target, ".template set_narrowed<", narrowing->second, ">(", values, ");");
        } else {
            const std::string values = array(result);
            code_.line(target, ".set(", values, ");");
        }
    };
    print_packed(e);
}

} // namespace sylvite::backend
