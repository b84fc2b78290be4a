// One call of a shipped matrix product, described apart from its data, and its float64 value.
#pragma once
#include "tools/check/data.h"
#include "tools/check/testbed.h"

#include <sylvite/sylvite.hpp>

namespace sylvite::oracle {

enum class Operation { matmul, linear, scaled_mm, gated_linear };
enum class Scale { none, tensor, row, block_1x128, block_128x128 };

struct Product {
    Operation operation = Operation::matmul;
    int64_t m = 1, n = 1, k = 1;
    std::vector<int64_t> batch; // matmul only.
    bool shares_b = false;      // Among the batches.
    sylvite_type a_type = SYLVITE_BF16, b_type = SYLVITE_BF16, out_type = SYLVITE_BF16;
    Layout a_layout, b_layout, out_layout, side_layout; // b is stored [N, K], so by default both are K-major.

    sylvite_type bias_type = 0; // 0 for none.
    sylvite_activation activation = SYLVITE_IDENTITY;
    bool residual = false;

    Scale scale_a = Scale::none, scale_b = Scale::none;
    bool scale_result = false, amax = false, fast_accum = false;

    [[nodiscard]] bool is_gated() const { return operation == Operation::gated_linear; }
};

std::string describe(const Product &product);

/// The rows and columns of the scales of an operand of `rows` by `k`.
std::vector<int64_t> scale_shape(Scale scale, int64_t rows, int64_t k);
/// Which of them, in row-major order, applies to an element.
int64_t scale_index(Scale scale, int64_t row, int64_t at_k, int64_t k);

double activate(sylvite_activation activation, double x);
/// SiLU and the tanh form of GELU are `x` times the sigmoid of this.
double logit(sylvite_activation activation, double x);

/// `a`, of `m` rows, times the transpose of `b`, of `n`.
std::vector<double> product_of(std::span<const double> a, std::span<const double> b, int64_t m, int64_t n);

/// A product's tensors. `b` and `scale_b` are stored with N first.
struct Operands {
    Tensor a, b, out;
    OptionalTensor bias, residual, scale_a, scale_b, scale_result, amax;
    OptionalTensor up, up_bias, scale_up; // A gated product's. Its gate is `b`.
};

using MakeOperand = std::function<Tensor(sylvite_type, const std::vector<int64_t> &shape, const Layout &)>;
Operands make_operands(const Product &product, const MakeOperand &make);

void call(const Product &product, const Operands &operands, const Options &options);

/// Tensors of the right shapes at made-up addresses, for a dry run.
Operands imaginary_operands(const Product &product);

/// Row-major inputs, named as in `Operands`. Those that a product does not have are empty.
struct ProductValues {
    std::vector<double> a, b, bias, residual, scale_a, scale_b, scale_result, up, up_bias, scale_up;
};

/// Whatever the kind of data, the types hold it exactly, and the terms of each sum are small integers times one power
/// of two. So sums are exact in any order, even in FP8 tensor cores, and need no tolerance.
ProductValues draw_values(const Product &product, Data data, Random &random);

/// Runs the product on seeded data, and compares every element with float64. Returns what was wrong, or nothing.
std::string verify(const Product &product, Testbed &testbed, const Options &options, unsigned seed, Data data);
std::string verify(const Product &product, sylvite_memory memory, const Options &options = {}, unsigned seed = 1,
                   Data data = Data::ordinary);

} // namespace sylvite::oracle
