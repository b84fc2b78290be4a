// Extreme data for products, whose sums stay exact.
#include "tools/check/numbers.h"
#include "tools/check/product.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sylvite::oracle {
namespace {

/// The powers of two by which integers up to 7 may be multiplied. BF16's stop short, so that no FP32 sum overflows.
struct Exponents {
    int low, high;

    explicit Exponents(sylvite_type type)
        : low(std::max(std::ilogb(least(type)), -36)), high(std::min(std::ilogb(largest(type)) - 2, 36)) {}
};

class Drawer {
public:
    Drawer(const Product &product, Random &random) : p_(product), random_(random) {
        const BoundCall bound(product);
        const auto draw = [&](const std::string &name, std::initializer_list<double> choices) {
            if (const Argument *argument = bound.find(name)) {
                const std::vector<int64_t> shape = p_.shape(argument->axes);
                inputs_[name] =
                    random.many_of(choices, std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
            }
        };
        draw("a", {-2, -1, 0, 1, 2, 1, -1});
        draw("b", {-2, -1, 0, 1, 2, 3});
        draw("bias", {-3, -1, 0, 2, 5});
        draw("residual", {-4, 1, 2, 7});
        draw("scale_a", {0.25, 0.5, 1, 1.5, 2});
        draw("scale_b", {0.25, 0.5, 0.75, 1, 2});
        draw("scale_result", {0.25, 0.5, 4});
        draw("up", {-2, -1, 0, 1, 2});
        draw("up_bias", {-2, 0, 1, 3});
        draw("scale_up", {0.25, 0.5, 1, 1.25});
    }

    InputValues draw(Data data) && {
        switch (data) {
        case Data::ordinary: break;
        case Data::peaks: add_peaks(); break;
        case Data::mixed: mix_magnitudes(); break;
        case Data::infinities: add_infinities(); break;
        case Data::offset: add_offset(); break;
        case Data::negative: make_negative(); break;
        case Data::nans: add_nans(); break;
        case Data::subnormal: make_subnormal(); break;
        case Data::zeros: make_zeros(); break;
        }
        return std::move(inputs_);
    }

private:
    /// One operand gets the extreme values. The other stays small, and sums to about 0.
    struct Sides {
        Values &chosen, &other;
        sylvite_type chosen_type, other_type;
    };

    Sides choose_side() {
        b_ = random_.many_of({-2, -1, 0, 1, 2}, std::ssize(b_));
        return random_.coin() ? Sides{a_, b_, p_.a_type, p_.b_type} : Sides{b_, a_, p_.b_type, p_.a_type};
    }

    /// Calls `change(line, position)` for each line of `length` values.
    template <class Change>
    void for_each_line(Values &values, int64_t length, Change change) {
        const int64_t lines = length == 0 ? 0 : std::ssize(values) / length;
        for (int64_t i = 0; i < lines; i++)
            change(std::span(values).subspan(i * length, length), random_.position(i, lines, length));
    }

    void scale_lines(Values &values, int64_t length, int low, int high) {
        for_each_line(values, length, [&](std::span<double> line, int64_t) {
            const double factor = std::ldexp(1.0, random_.between(low, high));
            for (double &value : line) value *= factor;
        });
    }

    /// FP8 tensor cores keep 13 bits below the largest term.
    void add_peaks() {
        for_each_line(choose_side().chosen, p_.k,
                      [&](std::span<double> line, int64_t at) { line[at] = random_.sign() * 384; });
    }

    /// Each row has a magnitude of its own. Along k, what one operand gains the other loses.
    void mix_magnitudes() {
        const Exponents of_a(p_.a_type), of_b(p_.b_type);
        const int along_k = std::min(of_a.high, of_b.high) / 2;
        Values factors(p_.k);
        for (double &factor : factors) factor = std::ldexp(1.0, random_.between(-along_k, along_k));
        for (Values *operand : {&a_, &b_, &up_}) {
            const bool is_a = operand == &a_;
            const Exponents &range = is_a ? of_a : of_b;
            scale_lines(*operand, p_.k, range.low + along_k, range.high - along_k);
            for_each_line(*operand, p_.k, [&](std::span<double> line, int64_t) {
                for (int64_t k = 0; k < p_.k; k++) line[k] = is_a ? line[k] * factors[k] : line[k] / factors[k];
            });
        }
        scale_lines(inputs_["scale_a"], p_.shape(scale_axes(p_.scale_a, 'm', 'k'))[1], -20, 20);
        for (Values *scales : {&inputs_["scale_b"], &inputs_["scale_up"]})
            scale_lines(*scales, p_.shape(scale_axes(p_.scale_b, 'n', 'k'))[1], -20, 20);
        scale_lines(inputs_["scale_result"], 1, -20, 20);
        for (Values *side : {&inputs_["bias"], &inputs_["up_bias"], &inputs_["residual"]})
            scale_lines(*side, 1, -12, 12);
    }

    /// In one line of every four, so that finite results lie beside the others.
    void sprinkle(Values &values, int64_t length, double size) {
        for_each_line(values, length, [&](std::span<double> line, int64_t at) {
            if (random_.one_in(4)) line[at] = std::copysign(size, random_.sign());
        });
    }

    /// Scales and a gated product's second factor stay finite. Whether infinity times those is NaN depends on the
    /// order of the factors and on underflow, which are left open.
    void add_infinities() {
        if (p_.a_type != SYLVITE_E4M3) sprinkle(a_, p_.k, INFINITY);
        if (p_.b_type != SYLVITE_E4M3) sprinkle(b_, p_.k, INFINITY);
        sprinkle(inputs_["bias"], 1, INFINITY);
        sprinkle(inputs_["residual"], p_.n, INFINITY);
    }

    void add_nans() {
        for (Values *operand : {&a_, &b_, &up_}) sprinkle(*operand, p_.k, NAN);
        for (Values *side : {&inputs_["bias"], &inputs_["up_bias"], &inputs_["residual"]}) sprinkle(*side, p_.n, NAN);
        for (Values *scales : {&inputs_["scale_a"], &inputs_["scale_b"], &inputs_["scale_up"]})
            if (p_.k > 0) sprinkle(*scales, std::ssize(*scales), NAN);
    }

    /// The values use every bit of the fraction, and their sums cancel.
    void add_offset() {
        const Sides sides = choose_side();
        const double centre = 1.5 / spacing(sides.chosen_type, 1);
        for (double &value : sides.chosen) value += centre;
    }

    void make_negative() {
        a_ = random_.many_of({-2, -1}, std::ssize(a_));
        b_ = random_.many_of({0, 1, 1, 2}, std::ssize(b_));
    }

    /// Some rows of the other operand are large, so that the results are not all too small for the output.
    void make_subnormal() {
        const Sides sides = choose_side();
        const double step = least(sides.chosen_type);
        for (double &value : sides.chosen) value *= step;
        scale_lines(sides.other, p_.k, 0, Exponents(sides.other_type).high);
    }

    void make_zeros() {
        for (Values *operand : {&a_, &b_, &up_}) {
            for_each_line(*operand, p_.k, [&](std::span<double> line, int64_t) {
                if (random_.coin()) return;
                for (double &value : line) value = std::copysign(0.0, value);
            });
        }
        for (Values *scales : {&inputs_["scale_a"], &inputs_["scale_b"], &inputs_["scale_up"]}) sprinkle(*scales, 1, 0);
    }

    const Product &p_;
    Random &random_;
    InputValues inputs_;
    Values &a_ = inputs_["a"], &b_ = inputs_["b"], &up_ = inputs_["up"];
};

} // namespace

InputValues Product::draw_inputs(Data data, Random &random) const {
    return Drawer(*this, random).draw(data);
}

} // namespace sylvite::oracle
