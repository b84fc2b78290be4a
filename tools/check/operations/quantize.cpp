#include "abi/text.h"
#include "tools/check/operations/norm.h"
#include "tools/check/quantized.h"

namespace sylvite::oracle {
namespace {

/// A row operation with FP8 values of the type `other`, and their scales.
template <class Base>
struct WithScales : Base {
    Scale scale = Scale::row;

    WithScales() { this->other = SYLVITE_E4M3; }

    [[nodiscard]] sylvite_granularity granularity() const { return static_cast<sylvite_granularity>(scale); }
    [[nodiscard]] std::string axes() const { return scale_axes(scale, 'r', 'c'); }

    Tensor add_scales(Binder &t, Role role) const {
        return t.add("scales", role, SYLVITE_F32, axes(), {.transposed = scale == Scale::block_1x128, .align = 1});
    }

    [[nodiscard]] Outputs quantized(const Expected &x) const {
        const std::vector<int64_t> sizes = this->shape(axes());
        return as_scaled_fp8(x, this->rows, this->columns, scale, sizes[0] * sizes[1], this->other);
    }
};

struct Quantize : WithScales<RowCall> {
    [[nodiscard]] std::string name() const override { return concat("quantize, granularity ", granularity()); }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("x", scale == Scale::tensor ? Role::input_read_twice : Role::input, type, "rc", layout);
        const Tensor out = t.add("out", Role::output, other, "rc", out_layout), scales = add_scales(t, Role::output);
        return [=, *this](const Options &options) { quantize(x, granularity(), out, scales, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        return quantized({in["x"], Values(rows * columns)});
    }

    Sample shrink_to_sample(const LargeInputs &inputs) override {
        if (scale == Scale::tensor) return shrink_keeping_total(inputs, false);
        return shrink_to_last_lines(inputs,
                                    scale == Scale::block_128x128 ? (rows - 1) % scale_block + 1 : sampled_lines);
    }
};

struct RmsNormQuantize : WithScales<Norm> {
    [[nodiscard]] std::string name() const override { return concat("rms_norm_quantize, granularity ", granularity()); }
    [[nodiscard]] bool takes_bias() const override { return false; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("x", Role::input, type, "rc", layout);
        const Tensor out = t.add("out", Role::output, other, "rc", out_layout), scales = add_scales(t, Role::output);
        const NormExtras extras = add_extras(t);
        return [=, *this](const Options &options) {
            if (has_residual) {
                add_rms_norm_quantize(x, eps, granularity(), out, scales, extras, options);
            } else {
                rms_norm_quantize(x, extras.weight, eps, granularity(), out, scales, options);
            }
        };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Outputs of_norm = Norm::reference(in);
        Outputs outputs = quantized(of_norm.at("out"));
        outputs.insert(*of_norm.find("residual_out"));
        return outputs;
    }
};

struct Dequantize : WithScales<RowCall> {
    [[nodiscard]] std::string name() const override { return "dequantize"; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("x", Role::input, other, "rc", layout);
        const Tensor out = t.add("out", Role::output, type, "rc", out_layout), scales = add_scales(t, Role::scales);
        return [=](const Options &options) { dequantize(x, scales, out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        Values out = in["x"];
        const Values &scales = in["scales"];
        for_each_scaled(scale, rows, columns,
                        [&](int64_t i, int64_t index) { out[i] = rounded(SYLVITE_F32, out[i] * scales[index]); });
        return {{"out", {out}}, {"scales", {scales}}};
    }

    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        const std::vector<int64_t> sizes = shape(axes());
        InputValues in = {{"x", draw_matrix(other, INFINITY, data, random)}};
        in["scales"] =
            draw_lines(random.coin() ? data : Data::ordinary, SYLVITE_F32, sizes[0], sizes[1], INFINITY, random);
        return in;
    }
};

template <class Kind>
Combinations<Kind> every_format(const std::vector<Scale> &scales) {
    return Combinations<Kind>().with(&Kind::type, floats).with(&Kind::other, fp8_formats).with(&Kind::scale, scales);
}

} // namespace

void describe_quantize(Catalog &catalog) {
    const std::vector scales = {Scale::tensor, Scale::row, Scale::block_1x128, Scale::block_128x128};
    catalog.add_calls(every_format<Quantize>(scales));
    catalog.add_calls(every_format<Dequantize>(scales));
    catalog.add_calls(every_format<RmsNormQuantize>({Scale::row, Scale::block_1x128})
                          .with(&RmsNormQuantize::has_residual, {false, true}));

    catalog.add_mode<Quantize>("quantize-tensor").scale = Scale::tensor;
    catalog.add_mode<Quantize>("quantize-row");
    catalog.add_mode<Quantize>("quantize-1x128").scale = Scale::block_1x128;
    catalog.add_mode<Quantize>("quantize-128x128").scale = Scale::block_128x128;
    RmsNormQuantize weighted;
    weighted.has_weight = true;
    catalog.add_mode("rms-norm-quantize-row", weighted);
    catalog.add_mode("rms-norm-quantize-1x128", weighted).scale = Scale::block_1x128;
    catalog.add_mode("rms-norm-quantize-residual", weighted).has_residual = true;
    catalog.add_mode<Dequantize>("dequantize").scale = Scale::block_1x128;
}

} // namespace sylvite::oracle
