// One call of a shipped row operation, described apart from its data, and its float64 value.
#pragma once
#include "tools/check/data.h"
#include "tools/check/testbed.h"

#include <sylvite/sylvite.hpp>

#include <array>

namespace sylvite::oracle {

enum class RowOperation {
    reduce,
    softmax,
    log_softmax,
    cross_entropy,
    rms_norm,
    layer_norm,
    quantize,
    rms_norm_quantize,
    dequantize
};

/// Which way a reduction or a softmax runs.
enum class Along { rows, columns, everything };

struct RowCase {
    RowOperation operation = RowOperation::reduce;
    int64_t rows = 1, columns = 1;
    sylvite_type type = SYLVITE_BF16; // Of x; of dequantize's output.
    sylvite_type other = SYLVITE_F32; // Of a reduction's output, or the FP8 format.
    sylvite_reduction reduction = SYLVITE_SUM;
    Along along = Along::rows;
    sylvite_granularity granularity = SYLVITE_BY_ROW;
    bool weight = false, bias = false, residual = false;
    bool fp32_weight = false, fp32_bias = false; // Else they have x's type.
    Layout layout, out_layout;

    [[nodiscard]] bool quantizes() const {
        return operation == RowOperation::quantize || operation == RowOperation::rms_norm_quantize;
    }
    [[nodiscard]] bool normalises() const {
        return operation == RowOperation::rms_norm || operation == RowOperation::layer_norm ||
               operation == RowOperation::rms_norm_quantize;
    }
    /// One output for each line.
    [[nodiscard]] bool gives_totals() const {
        return operation == RowOperation::reduce || operation == RowOperation::cross_entropy;
    }
};

constexpr float norm_eps = 1e-5F;
constexpr int64_t ignored_target = -100;

/// How many rows and columns one scale covers.
std::array<int64_t, 2> scale_block(const RowCase &row_case);
std::vector<int64_t> scales_shape(const RowCase &row_case);

std::string describe(const RowCase &row_case);

struct RowTensors {
    Tensor x, out;
    OptionalTensor weight, bias, residual, residual_out, targets, scales;
};

enum class Role { input, targets, output };
using MakeTensor = std::function<Tensor(Role, sylvite_type, const std::vector<int64_t> &shape, const Layout &)>;
RowTensors make_tensors(const RowCase &row_case, const MakeTensor &make);

void call(const RowCase &row_case, const RowTensors &tensors, const Options &options);

/// Row-major values. Those that a case does not have are empty.
struct RowValues {
    std::vector<double> x, weight, bias, residual, targets, scales;
    std::vector<double> out, residual_out;
    std::vector<double> slack, scale_slack; // The error that FP32 arithmetic may add to `out`, and to `scales`.
};

/// Fills in the outputs, from the inputs.
void compute_reference(const RowCase &row_case, RowValues &values);

/// Runs the case on seeded data, and compares every element with float64. Returns what was wrong, or nothing.
std::string verify(const RowCase &row_case, Testbed &testbed, const Options &options, unsigned seed, Data data);
std::string verify(const RowCase &row_case, sylvite_memory memory, const Options &options = {}, unsigned seed = 1,
                   Data data = Data::ordinary);

} // namespace sylvite::oracle
