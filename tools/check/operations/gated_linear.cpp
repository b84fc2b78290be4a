#include "abi/text.h"
#include "tools/check/product.h"
#include "tools/check/quantized.h"

#include <numeric>

namespace sylvite::oracle {
namespace {

/// Its gate is "b".
struct GatedLinear : Product {
    bool quantizes = false;

    [[nodiscard]] std::string name() const override {
        return concat(quantizes ? "gated_linear_quantize" : "gated_linear", ", activation ", activation,
                      fast_accum ? ", fast" : "");
    }
    [[nodiscard]] bool is_gated() const override { return true; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("a", Role::input, a_type, "mk", a_layout);
        const Tensor gate = t.add("b", Role::input, b_type, "nk", b_layout);
        const Tensor out = t.add("out", Role::output, out_type, "mn", out_layout);
        const Tensor up = t.add("up", Role::input, b_type, "nk", b_layout);
        const GatedLinearExtras extras{
            add_bias(t, "bias"),           add_bias(t, "up_bias"),         add_scales(t, "scale_a", 'm'),
            add_scales(t, "scale_b", 'n'), add_scales(t, "scale_up", 'n'), fast_accum};
        if (!quantizes)
            return [=, *this](const Options &options) { gated_linear(x, gate, up, activation, out, extras, options); };
        const Tensor scales = t.add("scales", Role::output, SYLVITE_F32, "mN", scales_layout());
        return [=, *this](const Options &options) {
            gated_linear_quantize(x, gate, up, activation, out, scales, extras, options);
        };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        Expected result = epilogue(biased_sums(in), {}, biased_sums(in, "up", "up_bias"));
        if (!quantizes) return {{"out", result}};
        for (double &value : result.values) value = rounded(SYLVITE_F32, value); // It may overflow.
        return as_scaled_fp8(result, m, n, Scale::block_1x128, m * scale_blocks(n), out_type);
    }

    void draw_extras(Random &random) override {
        take_all_extras();
        if (!random.coin()) bias_type = 0;
        fast_accum = sylvite_type_bytes(b_type) == 1 && random.coin();
    }
    void take_all_extras() override { bias_type = quantizes ? SYLVITE_BF16 : out_type; }

private:
    /// Mostly that of sylvite_scales_for.
    [[nodiscard]] Layout scales_layout() const {
        return side_layout.transposed ? Layout{} : Layout{.transposed = true, .align = 1};
    }

    /// A scale depends on its whole block.
    [[nodiscard]] std::vector<int64_t> sampled_columns() const override {
        if (!quantizes) return Product::sampled_columns();
        std::vector<int64_t> last_block((n - 1) % scale_block + 1);
        std::iota(last_block.begin(), last_block.end(), n - std::ssize(last_block));
        return last_block;
    }
};

} // namespace

void describe_gated_linear(Catalog &catalog) {
    for (const sylvite_type type : halves)
        catalog.add_calls(all_in<GatedLinear>(type).with(&GatedLinear::activation, activations));
    catalog.add_calls(
        every_scaling<GatedLinear>().with(&GatedLinear::out_type, halves).with(&GatedLinear::activation, activations));

    Combinations<GatedLinear> into_fp8 = every_scaling<GatedLinear>();
    std::erase_if(into_fp8.all, [](const GatedLinear &call) {
        return call.a_type == SYLVITE_BF16 || call.scale_b == Scale::row || call.scale_b == Scale::block_1x128;
    });
    into_fp8.all.emplace_back();
    catalog.add_calls(into_fp8.with(&GatedLinear::quantizes, {true})
                          .with(&GatedLinear::out_type, fp8_formats)
                          .with(&GatedLinear::activation, activations));

    GatedLinear swiglu;
    swiglu.activation = SYLVITE_SILU;
    catalog.add_mode("swiglu", swiglu);
    catalog.add_mode("geglu", swiglu).activation = SYLVITE_GELU;
    catalog.add_mode("geglu-tanh", swiglu).activation = SYLVITE_GELU_TANH;
    catalog.add_mode("swiglu-fp8-tensor", in_e4m3(swiglu, Scale::tensor, Scale::tensor));
    catalog.add_mode("swiglu-fp8-row", in_e4m3(swiglu, Scale::row, Scale::row));
    catalog.add_mode("swiglu-fp8-row-fast", in_e4m3(swiglu, Scale::row, Scale::row)).fast_accum = true;
    catalog.add_mode("swiglu-fp8-block", in_e4m3(swiglu, Scale::block_1x128, Scale::block_128x128));
    swiglu.quantizes = true;
    swiglu.out_type = SYLVITE_E4M3;
    catalog.add_mode("swiglu-quantize", swiglu);
    catalog.add_mode("swiglu-fp8-block-quantize", in_e4m3(swiglu, Scale::block_1x128, Scale::block_128x128));
}

} // namespace sylvite::oracle
