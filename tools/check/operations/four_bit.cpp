#include "tools/check/four_bit.h"

#include "abi/text.h"
#include "tools/check/numbers.h"
#include "tools/check/product.h"
#include "tools/check/rows.h"

namespace sylvite::oracle {
namespace {

/// Its weights are "b" and "up". The activations, the output and int4's scales share one type.
struct FourBitProduct : Product, FourBitFormat {
    [[nodiscard]] int64_t extent(char axis) const override {
        return axis == 'h' || axis == 'g' ? packed_extent(axis, k) : Product::extent(axis);
    }

    /// Weights take their kind of data from their scales. Sums stay exact, as in other products.
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        const bool needs_scales = data == Data::mixed || data == Data::offset || data == Data::subnormal;
        InputValues in = Product::draw_inputs(needs_scales ? Data::ordinary : data, random);
        if (data == Data::offset) in["a"] = random.many_of({-1, 0, 0, 1}, m * k);
        for (int64_t row = 0; row < m && (data == Data::mixed || data == Data::subnormal); row++) {
            const int exponent = random.between(data == Data::mixed ? -reach() : 0, reach());
            for (double &value : std::span(in["a"]).subspan(row * k, k)) value = std::ldexp(value, exponent);
        }
        draw_weight(in, "b", data, random);
        if (is_gated()) draw_weight(in, "up", data, random);
        return in;
    }

    void draw_extras(Random &random) override {
        bias_type = random.coin() ? out_type : 0;
        draw_group_size(random);
    }
    void take_all_extras() override { bias_type = out_type; }

protected:
    FourBitWeight add_weight(Binder &t, const std::string &name) const {
        return {t.add(name + "_codes", Role::codes, SYLVITE_U8, "nh", b_layout),
                t.add(name + "_scales", Role::scales, is_mxfp4() ? SYLVITE_U8 : a_type, "ng", side_layout),
                t.add_if(format == FourBits::int4_with_zeros, name + "_zeros", Role::indices, SYLVITE_U8, "ng",
                         side_layout),
                group_size()};
    }

    Values sums_with(InputValues &in, const std::string &weight, const std::string &bias) const {
        in[weight] = decoded(in, weight, n, k, a_type);
        return biased_sums(in, weight, bias);
    }

private:
    /// The powers of two by which a row may be larger or smaller.
    [[nodiscard]] int reach() const { return a_type == SYLVITE_F16 ? 8 : 24; }

    [[nodiscard]] double draw_scale(Data data, int row_exponent, Random &random) const {
        if (is_mxfp4()) {
            const int exponent = data == Data::subnormal ? 2 - e8m0_bias : row_exponent;
            return e8m0_bias + exponent + random.between(-2, 1);
        }
        if (data == Data::subnormal) return least(a_type) * random.between(1, 4);
        // With every bit of the fraction in use, the weights round.
        if (data == Data::offset) return rounded(a_type, 1 + random.fraction());
        if (data == Data::zeros && random.one_in(4)) return 0;
        return std::ldexp(random.one_of({0.25, 0.5, -0.5, 0.75, 1.0}), row_exponent);
    }

    void draw_weight(InputValues &in, const std::string &name, Data data, Random &random) const {
        const int64_t groups = groups_in(k);
        for (int64_t i = 0; i < n * extent('h'); i++) in[name + "_codes"].push_back(random.between(0, 255));
        for (int64_t i = 0; i < n * groups && format == FourBits::int4_with_zeros; i++)
            in[name + "_zeros"].push_back(random.between(0, 255));
        Values &scales = in[name + "_scales"];
        for (int64_t row = 0; row < n && groups > 0; row++) {
            const int exponent = data == Data::mixed ? random.between(-reach(), reach()) : 0;
            for (int64_t group = 0; group < groups; group++) scales.push_back(draw_scale(data, exponent, random));
            if (data == Data::nans && random.one_in(4))
                scales[row * groups + random.below(groups)] = is_mxfp4() ? e8m0_nan : NAN;
        }
    }
};

struct Linear4Bit : FourBitProduct {
    bool has_residual = false;

    [[nodiscard]] std::string name() const override {
        return concat("linear_4bit, ", format_name(), ", activation ", activation,
                      has_residual ? ", with a residual" : "");
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("a", Role::input, a_type, "mk", a_layout);
        const FourBitWeight weight = add_weight(t, "b");
        const Tensor out = t.add("out", Role::output, out_type, "mn", out_layout);
        const OptionalTensor bias = add_bias(t, "bias");
        const OptionalTensor residual = t.add_if(has_residual, "residual", Role::input, out_type, "mn", side_layout);
        return [=, *this](const Options &options) { linear_4bit(x, weight, bias, activation, residual, out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        return {{"out", epilogue(sums_with(in, "b", "bias"), in["residual"])}};
    }
};

struct GatedLinear4Bit : FourBitProduct {
    [[nodiscard]] std::string name() const override {
        return concat("gated_linear_4bit, ", format_name(), ", activation ", activation);
    }
    [[nodiscard]] bool is_gated() const override { return true; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("a", Role::input, a_type, "mk", a_layout);
        const FourBitWeight gate = add_weight(t, "b"), up = add_weight(t, "up");
        const Tensor out = t.add("out", Role::output, out_type, "mn", out_layout);
        const OptionalTensor gate_bias = add_bias(t, "bias"), up_bias = add_bias(t, "up_bias");
        return [=, *this](const Options &options) {
            gated_linear_4bit(x, gate, up, gate_bias, up_bias, activation, out, options);
        };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        return {{"out", epilogue(sums_with(in, "b", "bias"), {}, sums_with(in, "up", "up_bias"))}};
    }
};

/// `other` is the type of int4's scales.
struct Quantize4Bit : RowCall, FourBitFormat {
    Quantize4Bit() { other = SYLVITE_BF16; }

    [[nodiscard]] std::string name() const override { return "quantize_4bit, " + format_name(); }
    [[nodiscard]] int64_t extent(char axis) const override {
        return axis == 'h' || axis == 'g' ? packed_extent(axis, columns) : RowCall::extent(axis);
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("x", Role::input_read_twice, type, "rc", layout);
        const FourBitWeight out{
            t.add("out", Role::output, SYLVITE_U8, "rh", out_layout),
            t.add("scales", Role::output, is_mxfp4() ? SYLVITE_U8 : other, "rg", out_layout),
            t.add_if(format == FourBits::int4_with_zeros, "zeros", Role::output, SYLVITE_U8, "rg", layout),
            group_size()};
        return [=](const Options &options) { quantize_4bit(x, out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override { return encoded(in["x"], rows, columns, other); }

    void draw_extras(Random &random) override { draw_group_size(random); }
};

const std::vector int4_formats = {FourBits::int4, FourBits::int4_with_zeros};

template <class Kind>
Combinations<Kind> every_4bit_layer() {
    Combinations<Kind> calls = all_in<Kind>(SYLVITE_BF16).with(&Kind::format, {FourBits::mxfp4});
    for (const sylvite_type type : halves)
        for (const Kind &call : all_in<Kind>(type).with(&Kind::format, int4_formats).all) calls.all.push_back(call);
    return calls.with(&Kind::activation, activations);
}

} // namespace

void describe_four_bit(Catalog &catalog) {
    catalog.add_calls(every_4bit_layer<Linear4Bit>().with(&Linear4Bit::has_residual, {false, true}));
    catalog.add_calls(every_4bit_layer<GatedLinear4Bit>());
    const auto quantizers = Combinations<Quantize4Bit>().with(&Quantize4Bit::type, floats);
    catalog.add_calls(quantizers.with(&Quantize4Bit::format, int4_formats).with(&Quantize4Bit::other, halves));
    catalog.add_calls(quantizers.with(&Quantize4Bit::format, {FourBits::mxfp4}));

    catalog.add_mode<Linear4Bit>("int4");
    catalog.add_mode<Linear4Bit>("int4-zeros").format = FourBits::int4_with_zeros;
    catalog.add_mode<Linear4Bit>("mxfp4").format = FourBits::mxfp4;
    GatedLinear4Bit swiglu;
    swiglu.activation = SYLVITE_SILU;
    catalog.add_mode("swiglu-int4", swiglu);
    catalog.add_mode("swiglu-mxfp4", swiglu).format = FourBits::mxfp4;
}

} // namespace sylvite::oracle
