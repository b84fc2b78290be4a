// Matrices of 4-bit codes with a scale for each group, written from the formats' definitions.
#pragma once
#include "tools/check/call.h"

namespace sylvite::oracle {

/// Of e2m1's codes 0 to 7. The others are their negatives.
inline constexpr std::array e2m1_values = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
constexpr int e8m0_bias = 127, e8m0_nan = 255;

enum class FourBits { int4, int4_with_zeros, mxfp4 };

/// A call with such matrices. Beside their columns it has the axes h, for the bytes of a row, and g, for its groups.
struct FourBitFormat {
    static constexpr int64_t whole_row = int64_t{1} << 40;

    FourBits format = FourBits::int4;
    int64_t int4_group_size = 128;

    [[nodiscard]] bool is_mxfp4() const { return format == FourBits::mxfp4; }
    [[nodiscard]] int64_t group_size() const { return is_mxfp4() ? 32 : int4_group_size; }
    [[nodiscard]] int64_t groups_in(int64_t columns) const { return (columns + group_size() - 1) / group_size(); }
    [[nodiscard]] int64_t packed_extent(char axis, int64_t columns) const {
        return axis == 'h' ? (columns + 1) / 2 : groups_in(columns);
    }
    [[nodiscard]] std::string format_name() const;
    void draw_group_size(Random &random) { int4_group_size = random.one_of<int64_t>({32, 64, 128, 512, whole_row}); }

    /// The weight whose arguments are `name`_codes, `name`_scales and `name`_zeros. `type` is that of int4's scales.
    [[nodiscard]] Values decoded(InputValues &inputs, const std::string &name, int64_t rows, int64_t columns,
                                 sylvite_type type) const;
    /// The codes as "out", and "scales" and "zeros". They round where docs/four_bit.md says, so none has any slack.
    [[nodiscard]] Outputs encoded(const Values &x, int64_t rows, int64_t columns, sylvite_type type) const;
};

} // namespace sylvite::oracle
