#include "tools/check/four_bit.h"

#include "abi/text.h"
#include "tools/check/folds.h"

namespace sylvite::oracle {
namespace {

struct Group {
    double scale = 0, zero = 8; // As they are stored.
    std::vector<int> codes;
};

int nearest_e2m1(double value) {
    const double size = std::abs(value);
    int code = 0;
    for (; code < 7; code++) {
        const double halfway = (e2m1_values.at(code) + e2m1_values.at(code + 1)) / 2;
        if (size < halfway || (size == halfway && code % 2 == 0)) break;
    }
    return code + (std::signbit(value) ? 8 : 0);
}

Group as_mxfp4(std::span<const double> values) {
    double amax = 0;
    for (const double value : values) amax = greater(amax, std::abs(value));
    if (!std::isfinite(amax)) return {e8m0_nan, 0, std::vector<int>(values.size())};
    const int exponent = amax == 0 ? -e8m0_bias : std::max(std::ilogb(amax) - 2, -e8m0_bias);
    Group group{static_cast<double>(exponent + e8m0_bias), 0, {}};
    for (const double value : values) group.codes.push_back(nearest_e2m1(std::ldexp(value, -exponent)));
    return group;
}

Group as_int4(std::span<const double> values, sylvite_type type, bool has_zero) {
    const auto as_f32 = [](double value) { return rounded(SYLVITE_F32, value); };
    double above = 0, below = 0;
    for (const double value : values) {
        above = greater(above, value);
        below = greater(below, -value);
    }
    const double radius = has_zero ? as_f32(as_f32(above / 2) + as_f32(below / 2)) : greater(above, below);
    Group group;
    group.scale = rounded(type, greater(type == SYLVITE_F16 ? least(type) : least_normal(type), as_f32(radius / 7.5)));
    const auto steps = [&](double distance) {
        return std::isfinite(group.scale) ? std::nearbyint(as_f32(distance / group.scale)) : 0;
    };
    if (has_zero) group.zero = std::min(steps(below), 15.0);
    for (const double value : values)
        group.codes.push_back(static_cast<int>(std::clamp(steps(value) + group.zero, 0.0, 15.0)));
    return group;
}

} // namespace

std::string FourBitFormat::format_name() const {
    return is_mxfp4() ? "MXFP4"
                      : concat("int4 in groups of ", group_size(), format == FourBits::int4 ? "" : ", with zeros");
}

Values FourBitFormat::decoded(InputValues &inputs, const std::string &name, int64_t rows, int64_t columns,
                              sylvite_type type) const {
    const Values &codes = inputs[name + "_codes"], &scales = inputs[name + "_scales"], &zeros = inputs[name + "_zeros"];
    Values weight;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const auto byte = static_cast<int>(codes[row * packed_extent('h', columns) + column / 2]);
            const int code = column % 2 == 0 ? byte % 16 : byte / 16;
            const int64_t group = row * groups_in(columns) + column / group_size();
            double value = NAN;
            if (!is_mxfp4()) {
                value = (code - (zeros.empty() ? 8 : std::fmod(zeros[group], 16))) * scales[group];
            } else if (scales[group] != e8m0_nan) {
                value = (code < 8 ? 1 : -1) * e2m1_values.at(code % 8) * std::exp2(scales[group] - e8m0_bias);
            }
            weight.push_back(rounded(type, value));
        }
    }
    return weight;
}

Outputs FourBitFormat::encoded(const Values &x, int64_t rows, int64_t columns, sylvite_type type) const {
    Values bytes, scales, zeros;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t first = 0; first < columns; first += group_size()) {
            const auto values = std::span(x).subspan(row * columns + first, std::min(group_size(), columns - first));
            Group group = is_mxfp4() ? as_mxfp4(values) : as_int4(values, type, format == FourBits::int4_with_zeros);
            scales.push_back(group.scale);
            zeros.push_back(group.zero);
            group.codes.push_back(0);
            for (size_t i = 0; i < values.size(); i += 2) bytes.push_back(group.codes[i] + 16 * group.codes[i + 1]);
        }
    }
    return {{"out", {bytes}}, {"scales", {scales}}, {"zeros", {zeros}}};
}

} // namespace sylvite::oracle
