// What the row operations share: a matrix "x", and the lines along which it is folded.
#pragma once
#include "tools/check/catalog.h"

#include <cmath>

namespace sylvite::oracle {

enum class Along { rows, columns, everything };

/// The elements of one row, one column, or everything.
struct Line {
    int64_t index, first, step, count;

    [[nodiscard]] int64_t at(int64_t i) const { return first + i * step; }
};

/// Its axes are r and c.
struct RowCall : Call {
    int64_t rows = 256, columns = 512;
    sylvite_type type = SYLVITE_BF16; // Of x; of dequantize's output.
    sylvite_type other = SYLVITE_F32; // Of a reduction's output, or the FP8 format.
    Along along = Along::rows;
    Layout layout, out_layout;

    /// Whether the library refuses a line of no elements.
    [[nodiscard]] virtual bool needs_elements() const { return false; }

    [[nodiscard]] int64_t extent(char axis) const override;
    /// It takes `m` lines of `n`.
    void resize(int64_t m, int64_t n, int64_t, Random &random) override;
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override;
    [[nodiscard]] Case edge_case(CaseFinder &finder, int turn) const override;
    Sample shrink_to_sample(const LargeInputs &inputs) override { return shrink_to_last_lines(inputs, sampled_lines); }

protected:
    static constexpr int64_t sampled_lines = 4;

    /// As the C API takes it.
    [[nodiscard]] int32_t dim() const;
    [[nodiscard]] std::vector<Line> lines() const;
    /// Its lines run the way that the operation does. No finite value is larger than `limit`.
    [[nodiscard]] Values draw_matrix(sylvite_type element, double limit, Data data, Random &random) const;

    Sample shrink_to_last_lines(const LargeInputs &inputs, int64_t count);
    /// For results that depend on every element: the last rows, and one more that makes up the whole's sum, or else its
    /// largest magnitude.
    Sample shrink_keeping_total(const LargeInputs &inputs, bool is_sum);

private:
    Selection keep_last_lines(int64_t count);
};

} // namespace sylvite::oracle
