#include "abi/text.h"
#include "tools/check/product.h"

namespace sylvite::oracle {
namespace {

/// Its gate is "b".
struct GatedLinear : Product {
    [[nodiscard]] std::string name() const override {
        return concat("gated_linear, activation ", activation, fast_accum ? ", fast" : "");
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
        return [=, *this](const Options &options) { gated_linear(x, gate, up, activation, out, extras, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        return {{"out", epilogue(biased_sums(in), {}, biased_sums(in, "up", "up_bias"))}};
    }

    void draw_extras(Random &random) override {
        bias_type = random.coin() ? out_type : 0;
        fast_accum = sylvite_type_bytes(b_type) == 1 && random.coin();
    }
    void take_all_extras() override { bias_type = out_type; }
};

} // namespace

void describe_gated_linear(Catalog &catalog) {
    for (const sylvite_type type : halves)
        catalog.add_calls(all_in<GatedLinear>(type).with(&GatedLinear::activation, activations));
    catalog.add_calls(
        every_scaling<GatedLinear>().with(&GatedLinear::out_type, halves).with(&GatedLinear::activation, activations));

    GatedLinear swiglu;
    swiglu.activation = SYLVITE_SILU;
    catalog.add_mode("swiglu", swiglu);
    catalog.add_mode("geglu", swiglu).activation = SYLVITE_GELU;
    catalog.add_mode("geglu-tanh", swiglu).activation = SYLVITE_GELU_TANH;
    catalog.add_mode("swiglu-fp8-tensor", in_e4m3(swiglu, Scale::tensor, Scale::tensor));
    catalog.add_mode("swiglu-fp8-row", in_e4m3(swiglu, Scale::row, Scale::row));
    catalog.add_mode("swiglu-fp8-row-fast", in_e4m3(swiglu, Scale::row, Scale::row)).fast_accum = true;
    catalog.add_mode("swiglu-fp8-block", in_e4m3(swiglu, Scale::block_1x128, Scale::block_128x128));
}

} // namespace sylvite::oracle
