// The kinds of data that every operation is checked on. Mild data hides faults: a softmax that finds the wrong maximum
// is still right until its exponentials overflow.
#pragma once
#include <sylvite/runtime.h>

#include <array>
#include <random>
#include <span>
#include <vector>

namespace sylvite::oracle {

enum class Data {
    ordinary,
    peaks,      // One element of each line towers over the rest. With enough lines, it takes every position.
    mixed,      // Magnitudes from all over the type's range, within a line and between lines.
    infinities, // Of either sign: single ones, masks and whole lines.
    offset,     // Far from 0, and close together.
    negative,   // Every element of a line; or for a product, every sum.
    nans,       // Of either sign, in some lines.
    subnormal,
    zeros // Of either sign. Some lines hold nothing else.
};

inline constexpr std::array extreme_data = {Data::peaks,    Data::mixed, Data::infinities, Data::offset,
                                            Data::negative, Data::nans,  Data::subnormal,  Data::zeros};

const char *name_of(Data data);

/// Seeded draws that are the same with every standard library.
class Random {
public:
    explicit Random(uint64_t seed) : engine_(seed) {}

    uint64_t bits() { return engine_(); }
    /// From 0 to `count` - 1.
    int64_t below(int64_t count) { return static_cast<int64_t>(bits() % static_cast<uint64_t>(count)); }
    int between(int low, int high) { return low + static_cast<int>(below(high - low + 1)); }
    bool one_in(int64_t count) { return below(count) == 0; }
    bool coin() { return (bits() & 1) != 0; }
    double sign() { return coin() ? 1 : -1; }
    /// From 0 to 1.
    double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
    /// Bell-shaped, with a mean of 0 and a deviation of 1, and never past 3.
    double bell();

    template <class T>
    T one_of(std::initializer_list<T> choices) {
        return choices.begin()[below(std::ssize(choices))];
    }
    std::vector<double> many_of(std::initializer_list<double> choices, int64_t count);

    /// Where line `line` of `lines` has its odd element. Too few lines for every position favour the two ends.
    int64_t position(int64_t line, int64_t lines, int64_t length);

private:
    std::mt19937_64 engine_;
};

/// `lines` lines of `length` values, one after the other, for a row operation. They are yet to be rounded to `type`.
/// No finite one is larger than `limit`.
std::vector<double> draw_lines(Data data, sylvite_type type, int64_t lines, int64_t length, double limit,
                               Random &random);

/// Up to `count` indices below `extent`: the first, the last, and others at random.
std::vector<int64_t> sample_indices(int64_t extent, int count);

} // namespace sylvite::oracle
