// Which scale covers which element of a matrix.
#pragma once
#include <sylvite/quantize.h>

#include <algorithm>
#include <cctype>
#include <string>

namespace sylvite::oracle {

enum class Scale { none, tensor = SYLVITE_BY_TENSOR, row, block_1x128, block_128x128 };

constexpr int64_t scale_block = 128;

inline int64_t scale_blocks(int64_t extent) {
    return (extent + scale_block - 1) / scale_block;
}

/// The axes of the scales of a matrix that has these two.
inline std::string scale_axes(Scale scale, char rows, char columns) {
    if (scale <= Scale::tensor) return "11";
    if (scale == Scale::row) return {rows, '1'};
    return {scale == Scale::block_1x128 ? rows : static_cast<char>(std::toupper(rows)),
            static_cast<char>(std::toupper(columns))};
}

/// Calls `visit(element, scale)` with the row-major index of each element, and of its scale.
template <class Visit>
void for_each_scaled(Scale scale, int64_t rows, int64_t columns, Visit visit) {
    for (int64_t row = 0; scale != Scale::none && row < rows; row++) {
        const int64_t line = scale == Scale::block_128x128 ? row / scale_block : row;
        for (int64_t first = 0; first < columns; first += scale_block) {
            int64_t index = scale == Scale::tensor ? 0 : line;
            if (scale >= Scale::block_1x128) index = line * scale_blocks(columns) + first / scale_block;
            for (int64_t i = first; i < std::min(first + scale_block, columns); i++) visit(row * columns + i, index);
        }
    }
}

} // namespace sylvite::oracle
