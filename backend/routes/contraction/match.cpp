#include "backend/routes/contraction/match.h"

#include "backend/algorithm/reductions.h"
#include "backend/routes/contraction/factors.h"

#include <numeric>

namespace sylvite::backend {

std::string axis::batch(size_t dimension) {
    return concat("contraction.batch_", dimension);
}

std::string axis::sum(size_t index) {
    return concat("contraction.sum_", index);
}

Names Contraction::output_axes() const {
    Names axes{axis::m, axis::n};
    for (size_t d = 0; d < batch.size(); d++) axes.insert(axis::batch(d));
    return axes;
}

namespace {

Expr offset_by(const Expr &e, const Expr &min) {
    return is_const_zero(min) ? e : e + min;
}

Expr product_of(const std::vector<Expr> &factors) {
    return std::accumulate(factors.begin() + 1, factors.end(), factors[0], Mul::make);
}

/// The call that gives `f` its value, if that is a reduction: `f` itself, or the one that an inline reduction made.
Expr defining_reduction(Algorithm &algorithm, const Function &f) {
    if (f.has_extern_definition()) return {};
    if (f.has_update_definition()) return call_at_own_args(f);
    const Expr value = algorithm.expand(f.values()[0]);
    return algorithm.is_inline_reduction(value) ? value : Expr();
}

class Matcher {
public:
    Matcher(Algorithm &algorithm, const Function &output) : algorithm_(algorithm), output_(output) {}

    Contraction match() {
        require(output_.outputs() == 1 && output_.output_types()[0].bits() <= 32, "`", plain_name(output_.name()),
                "` must be one value of at most 32 bits, not a Tuple or a 64-bit type");
        result_.output = output_;
        const Expr value =
            output_.has_update_definition() ? call_at_own_args(output_) : algorithm_.expand(output_.values()[0]);
        calls_ = output_.has_update_definition() ? std::vector{value} : reductions_in(value);
        require(!calls_.empty() && calls_.size() <= abi::max_products, "`", plain_name(output_.name()), "` uses ",
                calls_.size(), " reductions; a kernel computes one sum, or two that share an operand");
        for (const Expr &call : calls_) add_sum(call);
        choose_axes();

        ExprMap<Expr> sums;
        for (size_t i = 0; i < sums_.size(); i++) sums[calls_[i]] = take_sum(i);
        result_.value = to_axes(algorithm_.replace(value, sums));
        result_.out = linear(call_at_own_args(output_));
        require(reductions_in(result_.value).empty(), "the epilogue ", quoted(result_.value),
                " holds another reduction; give that Func compute_root()");
        match_other_users(sums);
        return result_;
    }

private:
    struct Sum {
        Expr initial;
        Factors factors;
    };

    std::vector<Expr> reductions_in(const Expr &e) const {
        return find_outermost(e, [&](const Expr &node) { return algorithm_.is_inline_reduction(node); });
    }

    Names own_variables() const {
        Names variables(output_.args().begin(), output_.args().end());
        variables.insert(axis::k);
        return variables;
    }

    void add_sum(const Expr &call) {
        const Reduction reduction = match_reduction(algorithm_, call);
        const std::string name = plain_name(reduction.func.name());
        require(reduction.fold == Fold::sum, "`", name, "` is a max or a min; tensor cores compute sums");
        require(call.type() == Float(32), "`", name, "` sums in ", call.type(),
                "; tensor cores sum in float32, so cast each operand to float");
        require(reduction.domain.size() == 1, "`", name, "` sums over an RDom of ", reduction.domain.size(),
                " dimensions; use one");
        const ReductionVariable &k = reduction.domain[0];
        require(!result_.k.defined() || can_prove(result_.k == k.extent), "`", name, "` has ", quoted(k.extent),
                " terms, unlike the other sum; use one RDom for both");
        result_.k = k.extent;
        result_.inlined.insert(reduction.func.name());
        const Expr term = algorithm_.bind(reduction.term, {{k.var, offset_by(variable(axis::k), k.min)}});
        const std::vector<Expr> nested = reductions_in(term);
        if (!nested.empty())
            refuse("the term of `", name, "` holds the reduction ", quoted(nested[0]),
                   "; give that Func compute_root()");
        sums_.push_back({reduction.initial, split_factors(algorithm_, term, own_variables())});
    }

    /// n is the innermost variable that only one operand uses, and m the innermost that only the other does.
    void choose_axes() {
        const std::vector<OperandFactor> &operands = sums_[0].factors.operands;
        std::array<int, 2> own = {-1, -1};
        for (int d = output_.dimensions() - 1; d >= 0; d--) {
            const bool first = uses(operands[0].load, {output_.args()[d]});
            if (first != uses(operands[1].load, {output_.args()[d]})) own.at(first ? 0 : 1) = d;
        }
        require(own[0] >= 0 && own[1] >= 0, "each of the operands ", quoted(operands[0].load), " and ",
                quoted(operands[1].load), " must use a variable of the output that the other does not");
        const auto [n, m] = std::minmax(own[0], own[1]);
        for (int d = 0; d < output_.dimensions(); d++) {
            const std::string name = d == m ? axis::m : d == n ? axis::n : axis::batch(result_.batch.size());
            axes_[output_.args()[d]] = offset_by(variable(name), algorithm_.min_of(output_, d));
            (d == m ? result_.m : d == n ? result_.n : result_.batch.emplace_back()) = Algorithm::extent_of(output_, d);
        }
        require(result_.batch.size() <= abi::max_batch_dims, "`", plain_name(output_.name()), "` has ",
                result_.batch.size(), " batch dimensions; at most ", abi::max_batch_dims, " are supported");
    }

    Expr to_axes(const Expr &e) { return algorithm_.bind(e, axes_); }

    LinearAccess linear(const Expr &load) {
        Names variables = result_.output_axes();
        variables.insert(axis::k);
        const std::optional<LinearAccess> access = as_linear_access(to_axes(load), variables);
        if (!access) refuse(quoted(load), " is not at linear coordinates");
        return *access;
    }

    void add_part(Operand &operand, const OperandFactor &factor, const std::vector<Expr> &scales,
                  const std::string &along) {
        require(operand.parts.empty() ||
                    (operand.formats == factor.formats && graph_equal(operand.format_index, factor.format_index) &&
                     operand.scales.empty() == scales.empty()),
                "the two sums must have operands of the same type, scaled alike, but ", quoted(factor.load),
                " differs");
        operand.formats = factor.formats;
        operand.format_index = factor.format_index;
        operand.parts.push_back(linear(factor.load));
        if (scales.empty()) return;
        operand.scales.push_back(product_of(scales));
        operand.scale_span = std::gcd(operand.scale_span, constant_span(operand.scales.back(), along));
    }

    /// Files a sum's operands and scales under a and b, and gives its value in terms of the kernel's raw sum.
    Expr take_sum(size_t index) {
        const Factors &factors = sums_[index].factors;
        const size_t b_at = uses(to_axes(factors.operands[0].load), {axis::n}) ? 0 : 1;
        const OperandFactor &a = factors.operands[1 - b_at], &b = factors.operands[b_at];
        require(!uses(to_axes(a.load), {axis::n}) && !uses(to_axes(b.load), {axis::m}), "the operands ", quoted(a.load),
                " and ", quoted(b.load), " do not lie along the same variables as those of the other sum");
        std::vector<Expr> a_scales, b_scales;
        for (const Expr &block_scale : factors.block_scales) {
            const Expr scale = to_axes(block_scale);
            require(!uses(scale, {axis::m}) || !uses(scale, {axis::n}), "the scale ", quoted(block_scale),
                    " varies along k and along both operands; split it into one factor for each");
            (uses(scale, {axis::n}) ? b_scales : a_scales).push_back(scale);
        }
        const Expr a_scale = a_scales.empty() ? Expr(1.0F) : product_of(a_scales);
        if (index == 0) {
            add_part(result_.a, a, a_scales, axis::m);
            shared_operand_ = {a.load, a_scale};
        }
        require(graph_equal(shared_operand_.first, a.load) && graph_equal(shared_operand_.second, a_scale),
                "two sums in one kernel must share the operand along the output's outer dimension, with its scales, "
                "but they use ",
                quoted(shared_operand_.first), " and ", quoted(a.load));
        add_part(result_.b, b, b_scales, axis::n);
        require(result_.a.bytes() + result_.b.bytes() < 4 || a.formats == b.formats, "the operands are ", a.formats[0],
                " and ", b.formats[0], "; 16-bit operands must have one type");

        Expr value = variable(axis::sum(index), Float(32));
        // An empty sum is 0 even if a scale that was inside it is infinite.
        for (const Expr &scale : factors.constant_scales)
            value *= is_const(scale) ? scale : select(result_.k > 0, scale, 0.0F);
        return is_const_zero(sums_[index].initial) ? value : sums_[index].initial + value;
    }

    void match_other_users(const ExprMap<Expr> &sums) {
        if (output_.has_update_definition()) return; // They read it from memory.
        for (const Function &f : algorithm_.funcs()) {
            if (f.same_as(output_) || !algorithm_.is_stored(f)) continue;
            const Names within = algorithm_.reductions_within(f);
            if (std::ranges::any_of(result_.inlined, [&](const std::string &name) { return within.contains(name); }))
                match_maximum(f, sums);
        }
    }

    void match_maximum(const Function &f, const ExprMap<Expr> &sums) {
        const std::string rule =
            concat("`", plain_name(f.name()), "` uses the same sum as `", plain_name(output_.name()),
                   "`. A kernel's only second output is one float, the maximum over an RDom that "
                   "covers the first; otherwise give the sum compute_root()");
        const Expr call = defining_reduction(algorithm_, f);
        require(call.defined() && !result_.maximum && f.outputs() == 1 && call.type() == Float(32), rule);
        const Reduction reduction = match_reduction(algorithm_, call);
        require(reduction.fold == Fold::maximum && std::ssize(reduction.domain) == output_.dimensions() &&
                    is_const(simplify(reduction.initial)) && !uses(reduction.term, {f.args().begin(), f.args().end()}),
                rule);

        OverallMaximum maximum{f, {}, simplify(reduction.initial), {}, const_true()};
        Bindings coordinates;
        for (int d = 0; d < output_.dimensions(); d++) {
            const ReductionVariable &var = reduction.domain[d];
            coordinates[var.var] = variable(output_.args()[d]);
            maximum.well_formed = maximum.well_formed && var.min == algorithm_.min_of(output_, d) &&
                                  var.extent == Algorithm::extent_of(output_, d);
        }
        maximum.term = to_axes(algorithm_.replace(algorithm_.bind(reduction.term, coordinates), sums));
        require(reductions_in(maximum.term).empty(), rule);
        Expr elements = 1;
        for (int d = 0; d < f.dimensions(); d++) elements *= Algorithm::extent_of(f, d);
        maximum.well_formed = maximum.well_formed && elements <= 1;
        maximum.address = select(elements > 0, device_address(f.name()), 0);
        result_.inlined.insert(reduction.func.name());
        result_.maximum = maximum;
    }

    Algorithm &algorithm_;
    const Function &output_;
    std::vector<Expr> calls_;
    std::vector<Sum> sums_;
    Bindings axes_;
    std::pair<Expr, Expr> shared_operand_;
    Contraction result_;
};

} // namespace

Function contraction_output(Algorithm &algorithm, const Function &sum) {
    const std::string name = plain_name(sum.name());
    require(std::ranges::any_of(algorithm.funcs(), [&](const Function &f) { return f.same_as(sum); }), "`", name,
            "` is not part of this pipeline");
    const Names sums = sum.has_update_definition() ? Names{sum.name()} : algorithm.reductions_within(sum);
    require(!sums.empty(), "`", name, "` holds no sum; name the Func with the `+=`, or one that calls sum()");
    if (algorithm.is_stored(sum)) return sum;

    std::optional<Function> output;
    for (const Function &f : algorithm.funcs()) {
        if (!algorithm.is_stored(f) || f.has_update_definition() || f.has_extern_definition()) continue;
        const bool uses_sum = contains(algorithm.expand(f.values()[0]), [&](const Expr &e) {
            return as_access(e) != nullptr && sums.contains(e.as<Call>()->name);
        });
        if (uses_sum && !output) output = f;
    }
    if (!output) refuse("no stored Func is pointwise in `", name, "`; give it, or a Func after it, compute_root()");
    return *output;
}

Contraction match_contraction(Algorithm &algorithm, const Function &output) {
    return Matcher(algorithm, output).match();
}

} // namespace sylvite::backend
