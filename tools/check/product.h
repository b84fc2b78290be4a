// What the matrix products share: sizes, data whose sums are exact, and the steps of their float64 value.
#pragma once
#include "tools/check/catalog.h"
#include "tools/check/scales.h"

namespace sylvite::oracle {

/// Its axes are m, n and k. `b` and its scales are stored with n first, so by default both operands are K-major.
struct Product : Call {
    // These sizes are several blocks of scales, so that each mode of scaling has a shape of its own.
    int64_t m = 256, n = 512, k = 384;
    sylvite_type a_type = SYLVITE_BF16, b_type = SYLVITE_BF16, out_type = SYLVITE_BF16;
    sylvite_type bias_type = 0; // 0 for none.
    sylvite_activation activation = SYLVITE_IDENTITY;
    Scale scale_a = Scale::none, scale_b = Scale::none;
    bool fast_accum = false;
    Layout a_layout, b_layout, out_layout, side_layout;
    bool has_cublaslt_scales = false; // Laid out as cuBLASLt needs them, not by `side_layout`.

    /// Whether there is a second weight, "up", which is like `b`.
    [[nodiscard]] virtual bool is_gated() const { return false; }

    [[nodiscard]] int64_t extent(char axis) const override;
    void resize(int64_t rows, int64_t columns, int64_t depth, Random &random) override;
    /// Whatever the kind of data, the types hold it exactly, and the terms of each sum are small integers times one
    /// power of two. So sums are exact in any order, even in FP8 tensor cores, and need no tolerance.
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override;
    [[nodiscard]] Case edge_case(CaseFinder &finder, int turn) const override;
    Sample shrink_to_sample(const LargeInputs &inputs) override;

protected:
    /// The columns that a benchmark checks.
    [[nodiscard]] virtual std::vector<int64_t> sampled_columns() const { return sample_indices(n, m < 8 ? 256 : 48); }
    OptionalTensor add_bias(Binder &tensors, const std::string &name) const;
    /// Those of `a` if `rows` is 'm', and of a weight if it is 'n'.
    OptionalTensor add_scales(Binder &tensors, const std::string &name, char rows) const;
    /// "a" times this weight, each with its scales, plus this bias.
    [[nodiscard]] Values biased_sums(InputValues &inputs, const std::string &weight = "b",
                                     const std::string &bias = "bias") const;
    /// (activation(sums) + addends) * factors. Either of the last two may be empty.
    [[nodiscard]] Expected epilogue(const Values &sums, const Values &addends = {}, const Values &factors = {}) const;
};

/// `a`, of `m` rows, times the transpose of `b`, of `n`.
Values product_of(std::span<const double> a, std::span<const double> b, int64_t m, int64_t n);

double activate(sylvite_activation activation, double x);
/// The error that docs/numerics.md allows an activation, for the input `x` and the result `y`.
double activation_slack(sylvite_activation activation, double x, double y);

inline const std::vector<sylvite_activation> activations = {SYLVITE_IDENTITY, SYLVITE_RELU, SYLVITE_GELU,
                                                            SYLVITE_GELU_TANH, SYLVITE_SILU};

/// One call, whose operands and output have this type.
template <class Kind>
Combinations<Kind> all_in(sylvite_type type) {
    Kind call;
    call.a_type = call.b_type = call.out_type = type;
    return {{call}};
}

/// Each pair of operand types with FP8 weights, with each pair of scales.
template <class Kind>
Combinations<Kind> every_scaling() {
    const std::vector scales = {Scale::none, Scale::tensor, Scale::row, Scale::block_1x128, Scale::block_128x128};
    return Combinations<Kind>()
        .with(&Kind::a_type, {SYLVITE_E4M3, SYLVITE_E5M2, SYLVITE_BF16})
        .with(&Kind::b_type, fp8_formats)
        .with(&Kind::scale_a, scales)
        .with(&Kind::scale_b, scales);
}

template <class Kind>
Kind in_e4m3(Kind call, Scale scale_a, Scale scale_b) {
    call.a_type = call.b_type = SYLVITE_E4M3;
    call.scale_a = scale_a;
    call.scale_b = scale_b;
    return call;
}

} // namespace sylvite::oracle
