// A matrix as scaled FP8, in float64.
#pragma once
#include "tools/check/folds.h"
#include "tools/check/scales.h"

namespace sylvite::oracle {

/// The values as "out", and their `scale_count` "scales".
inline Outputs as_scaled_fp8(Expected x, int64_t rows, int64_t columns, Scale scale, int64_t scale_count,
                             sylvite_type format) {
    constexpr double least_amax = 1e-30;
    Values scales(scale_count, least_amax), slack(scales.size());
    for_each_scaled(scale, rows, columns, [&](int64_t i, int64_t index) {
        scales[index] = greater(scales[index], std::abs(x.values[i]));
        slack[index] = std::max(slack[index], x.slack[i]);
    });
    for (size_t i = 0; i < scales.size(); i++) {
        slack[i] = (slack[i] + approximation * scales[i]) / largest(format);
        scales[i] /= largest(format);
    }
    for_each_scaled(scale, rows, columns, [&](int64_t i, int64_t index) {
        x.values[i] /= scales[index];
        const double size = std::abs(x.values[i]);
        x.slack[i] = (x.slack[i] + size * slack[index]) / scales[index] + size * approximation;
    });
    return {{"out", x}, {"scales", {scales, slack}}};
}

} // namespace sylvite::oracle
