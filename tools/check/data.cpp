#include "tools/check/data.h"

#include "tools/check/numbers.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace sylvite::oracle {
namespace {

/// Turns a line of ordinary values into one of another kind.
struct LineShaper {
    std::span<double> line;
    int64_t position; // Of its odd element.
    sylvite_type type;
    double limit;
    Random &random;

    [[nodiscard]] double &opposite() const { return line[(position + std::ssize(line) / 2) % std::ssize(line)]; }

    /// The lowest peak is enough to overflow an exponential. The trough is for minima.
    void add_peak() const {
        const double height = std::min(random.one_of({120.0, 400.0, 30000.0}), limit);
        opposite() = -0.75 * height;
        line[position] = height;
    }

    void mix_magnitudes() const {
        int low = std::ilogb(least(type)), high = std::ilogb(limit);
        if (!random.one_in(4)) {
            const int centre = random.between(low, high);
            low = std::max(low, centre - 8);
            high = std::min(high, centre + 8);
        }
        for (double &value : line) {
            const double size = std::ldexp(1 + random.fraction(), random.between(low, high));
            value = std::copysign(std::min(size, limit), value);
        }
    }

    void add_infinities() const {
        const double infinity = INFINITY, kept = line[position];
        switch (random.below(7)) {
        case 0: line[position] = infinity; break;
        case 1: line[position] = -infinity; break;
        case 2:
            opposite() = -infinity;
            line[position] = infinity;
            break;
        case 3: std::ranges::fill(line.subspan(position + 1), -infinity); break; // A causal mask.
        case 4:
            std::ranges::fill(line, -infinity);
            line[position] = kept;
            break;
        case 5: std::ranges::fill(line, random.sign() * infinity); break;
        default: break;
        }
    }

    void add_offset() const {
        const double centre = random.sign() * std::min(random.one_of({100.0, 1e4, 1e6}), limit / 2);
        // In a 16-bit type the smaller spread leaves a line constant.
        const double spread = std::max(std::abs(centre) * 1e-4, random.coin() ? 1 : spacing(type, centre));
        for (double &value : line) value = std::clamp(centre + value * spread, -limit, limit);
    }

    void make_negative() const {
        const double highest = random.one_of({-0.125, -1.0, -200.0});
        for (double &value : line) value = highest - std::abs(value);
    }

    void make_subnormal() const {
        const double scale = random.coin() ? least(type) : least_normal(type) / 8;
        for (double &value : line) value *= scale;
    }

    void make_zeros() const {
        const double kept = line[position];
        for (double &value : line) value = std::copysign(0.0, value);
        if (random.coin()) line[position] = kept;
    }

    void shape(Data data) const {
        switch (data) {
        case Data::ordinary: break;
        case Data::peaks: add_peak(); break;
        case Data::mixed: mix_magnitudes(); break;
        case Data::infinities: add_infinities(); break;
        case Data::offset: add_offset(); break;
        case Data::negative: make_negative(); break;
        case Data::nans:
            if (!random.one_in(4)) line[position] = std::copysign(NAN, random.sign());
            break;
        case Data::subnormal: make_subnormal(); break;
        case Data::zeros: make_zeros(); break;
        }
    }
};

} // namespace

const char *name_of(Data data) {
    constexpr std::array names = {"ordinary", "peaks", "mixed",     "infinities", "offset",
                                  "negative", "nans",  "subnormal", "zeros"};
    return names.at(static_cast<size_t>(data));
}

double Random::bell() {
    constexpr uint64_t part = (1 << 21) - 1;
    const uint64_t three = bits();
    const auto sum = static_cast<int64_t>((three & part) + (three >> 21 & part) + (three >> 42 & part));
    return static_cast<double>(sum) * (2.0 / part) - 3;
}

std::vector<double> Random::many_of(std::initializer_list<double> choices, int64_t count) {
    std::vector<double> values(count);
    uint64_t bytes = 0;
    for (int64_t i = 0; i < count; i++) {
        bytes = i % 8 == 0 ? bits() : bytes >> 8;
        values[i] = choices.begin()[(bytes & 0xff) * choices.size() >> 8];
    }
    return values;
}

int64_t Random::position(int64_t line, int64_t lines, int64_t length) {
    if (lines >= length) return line % length;
    return one_in(4) ? one_of<int64_t>({0, length - 1}) : below(length);
}

std::vector<double> draw_lines(Data data, sylvite_type type, int64_t lines, int64_t length, double limit,
                               Random &random) {
    std::vector<double> values(lines * length);
    for (double &value : values) value = 0.5 + 3 * random.bell();
    for (int64_t i = 0; i < lines && length > 0; i++) {
        const std::span<double> line = std::span(values).subspan(i * length, length);
        LineShaper{line, random.position(i, lines, length), type, std::min(limit, largest(type)), random}.shape(data);
    }
    return values;
}

std::vector<int64_t> sample_indices(int64_t extent, int count) {
    std::mt19937_64 random(extent);
    std::set<int64_t> chosen = {0, extent - 1};
    while (std::ssize(chosen) < std::min<int64_t>(count, extent))
        chosen.insert(static_cast<int64_t>(random() % extent));
    return {chosen.begin(), chosen.end()};
}

} // namespace sylvite::oracle
