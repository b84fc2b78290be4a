// Gives a row operation its data, runs it, and compares.
#include "abi/text.h"
#include "tools/check/rows.h"

#include <cmath>

namespace sylvite::oracle {
namespace {

using Values = std::vector<double>;

/// The largest input for which FP32 holds every intermediate.
double limit_for(const RowCase &c) {
    if (c.normalises()) return 0x1p50; // The sum of the squares must be finite.
    return c.operation == RowOperation::reduce && c.reduction <= SYLVITE_MEAN ? 0x1p100 : INFINITY;
}

/// Row-major, with its lines running the way that the operation does.
Values draw_matrix(const RowCase &c, sylvite_type type, Data data, Random &random) {
    if (c.along == Along::rows) return draw_lines(data, type, c.rows, c.columns, limit_for(c), random);
    if (c.along == Along::everything) return draw_lines(data, type, 1, c.rows * c.columns, limit_for(c), random);
    const Values columns = draw_lines(data, type, c.columns, c.rows, limit_for(c), random);
    Values matrix(columns.size());
    for (int64_t row = 0; row < c.rows; row++)
        for (int64_t column = 0; column < c.columns; column++)
            matrix[row * c.columns + column] = columns[column * c.rows + row];
    return matrix;
}

/// Some are ignored, and some are one past the last class.
Values draw_targets(const RowCase &c, Random &random) {
    Values targets(c.rows);
    for (int64_t i = 0; i < c.rows; i++)
        targets[i] = static_cast<double>(i % 5 == 3 ? ignored_target : random.below(c.columns + 1));
    return targets;
}

RowValues fill_inputs(const RowCase &c, const RowTensors &t, Data data, Random &random, Testbed &testbed) {
    // The reference starts from what the tensors hold, after rounding.
    const auto store = [&](const Tensor &tensor, const Values &values) {
        return values.empty() ? values : testbed.on_host(tensor).fill(values).values();
    };
    const auto draw_vector = [&](const Tensor &tensor) {
        // An infinity or a NaN here would leave no row to check.
        const Data kind = data == Data::mixed || data == Data::negative ? data : Data::ordinary;
        return store(tensor, draw_lines(kind, tensor.type, 1, c.columns, 0x1p20, random));
    };
    RowValues v;
    v.x = store(t.x, draw_matrix(c, t.x.type, data, random));
    if (t.residual) v.residual = store(*t.residual, draw_matrix(c, c.type, data, random));
    if (t.weight) v.weight = draw_vector(*t.weight);
    if (t.bias) v.bias = draw_vector(*t.bias);
    if (t.targets) v.targets = store(*t.targets, draw_targets(c, random));
    if (t.scales && c.operation == RowOperation::dequantize) {
        const int64_t rows = t.scales->shape[0], columns = t.scales->shape[1];
        v.scales = store(
            *t.scales, draw_lines(random.coin() ? data : Data::ordinary, SYLVITE_F32, rows, columns, INFINITY, random));
    }
    return v;
}

} // namespace

std::string verify(const RowCase &c, Testbed &testbed, const Options &options, unsigned seed, Data data) {
    testbed.clear();
    const RowTensors t = make_tensors(c, [&](Role, const auto &...description) { return testbed.add(description...); });
    Random random(seed);
    RowValues v = fill_inputs(c, t, data, random, testbed);
    testbed.upload(options.stream);
    call(c, t, options);

    compute_reference(c, v);
    std::string wrong = testbed.mismatch("out", t.out, v.out, v.slack);
    wrong += testbed.mismatch("residual_out", t.residual_out, v.residual_out);
    wrong += testbed.mismatch("scales", t.scales, v.scales, v.scale_slack);
    return wrong.empty() ? "" : concat(wrong, describe(c), ", data ", name_of(data), ", seed ", seed);
}

std::string verify(const RowCase &c, sylvite_memory memory, const Options &options, unsigned seed, Data data) {
    Testbed testbed(memory);
    return verify(c, testbed, options, seed, data);
}

} // namespace sylvite::oracle
