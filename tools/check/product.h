// One call of a shipped matrix product, described apart from its data, and its float64 value.
#pragma once
#include "tools/check/array.h"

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

/// A product's tensors. `b` and `scale_b` are stored with N first.
struct Operands {
    Tensor a, b, out;
    OptionalTensor bias, residual, scale_a, scale_b, scale_result, amax;
    OptionalTensor up, up_bias, scale_up; // A gated product's. Its gate is `b`.
};

void call(const Product &product, const Operands &operands, const Options &options);

/// Tensors of the right shapes at made-up addresses, for a dry run.
Operands imaginary_operands(const Product &product);

/// Runs the product on seeded small integers, whose sums are exact, and compares every element with float64.
/// Returns what was wrong, or nothing.
std::string verify(const Product &product, sylvite_memory memory, const Options &options = {}, unsigned seed = 1);

} // namespace sylvite::oracle
