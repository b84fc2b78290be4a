// One call of a shipped row operation, described apart from its data, and its float64 value.
#pragma once
#include "tools/check/array.h"

#include <sylvite/sylvite.hpp>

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
    Layout layout, out_layout;
};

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
    std::vector<double> out, slack, residual_out; // `slack` is the error that FP32 arithmetic may add to `out`.
};

/// Fills in the outputs, from the inputs.
void compute_reference(const RowCase &row_case, RowValues &values);

/// Runs the case on seeded random data, and compares every element with float64. Returns what was wrong, or nothing.
std::string verify(const RowCase &row_case, sylvite_memory memory, const Options &options = {}, unsigned seed = 1);

} // namespace sylvite::oracle
