// Halide's strides have 32 bits. A wider one keeps its excess in its dimension's `flags`, which Halide leaves at 0.
#pragma once
#include <cstdint>

namespace sylvite::abi {

/// The stride is `narrow` + `excess` * `unit`.
struct WideStride {
    static constexpr std::int64_t unit = std::int64_t{1} << 30;
    std::int32_t narrow, excess;

    static constexpr WideStride of(std::int64_t stride) {
        if (stride >= -INT32_MAX && stride <= INT32_MAX) return {static_cast<std::int32_t>(stride), 0};
        // The narrow part stays large, so that it is never taken for a dense or a broadcast dimension's.
        const std::int64_t narrow = (stride & (unit - 1)) + unit;
        return {static_cast<std::int32_t>(narrow), static_cast<std::int32_t>((stride - narrow) / unit)};
    }
};

} // namespace sylvite::abi
