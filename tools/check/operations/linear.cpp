#include "abi/text.h"
#include "tools/check/product.h"

namespace sylvite::oracle {
namespace {

struct Linear : Product {
    bool has_residual = false;

    [[nodiscard]] std::string name() const override {
        return concat("linear, activation ", activation, has_residual ? ", with a residual" : "");
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("a", Role::input, a_type, "mk", a_layout);
        const Tensor weight = t.add("b", Role::input, b_type, "nk", b_layout);
        const Tensor out = t.add("out", Role::output, out_type, "mn", out_layout);
        const OptionalTensor bias = add_bias(t, "bias");
        const OptionalTensor residual = t.add_if(has_residual, "residual", Role::input, out_type, "mn", side_layout);
        return [=, *this](const Options &options) { linear(x, weight, bias, activation, residual, out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        return {{"out", epilogue(biased_sums(in), in["residual"])}};
    }

    void draw_extras(Random &random) override { bias_type = random.coin() ? out_type : 0; }
    void take_all_extras() override { bias_type = out_type; }
};

} // namespace

void describe_linear(Catalog &catalog) {
    for (const sylvite_type type : halves)
        catalog.add_calls(all_in<Linear>(type)
                              .with(&Linear::out_type, {type, SYLVITE_F32})
                              .with(&Linear::activation, activations)
                              .with(&Linear::has_residual, {false, true}));

    Linear biased;
    biased.bias_type = SYLVITE_BF16;
    catalog.add_mode("bias", biased);
    catalog.add_mode("bias-relu", biased).activation = SYLVITE_RELU;
    catalog.add_mode("bias-gelu", biased).activation = SYLVITE_GELU;
    catalog.add_mode("bias-gelu-tanh", biased).activation = SYLVITE_GELU_TANH;
    catalog.add_mode("bias-silu", biased).activation = SYLVITE_SILU;
    catalog.add_mode("bias-residual", biased).has_residual = true;
}

} // namespace sylvite::oracle
