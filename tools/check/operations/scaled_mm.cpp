#include "tools/check/folds.h"
#include "tools/check/product.h"

namespace sylvite::oracle {
namespace {

struct ScaledMm : Product {
    bool scales_result = false, finds_amax = false;

    [[nodiscard]] std::string name() const override { return fast_accum ? "scaled_mm, fast" : "scaled_mm"; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor a = t.add("a", Role::input, a_type, "mk", a_layout);
        const Tensor b = t.add("b", Role::input, b_type, "nk", b_layout).transposed();
        const Tensor out = t.add("out", Role::output, out_type, "mn", out_layout);
        const OptionalTensor of_a = add_scales(t, "scale_a", 'm');
        OptionalTensor of_b = add_scales(t, "scale_b", 'n');
        if (of_b) of_b = of_b->transposed();
        const ScaledMmExtras extras{
            add_bias(t, "bias"), t.add_if(scales_result, "scale_result", Role::scales, SYLVITE_F32, "1", side_layout),
            t.add_if(finds_amax, "amax", Role::output, SYLVITE_F32, "1", side_layout), fast_accum};
        return [=](const Options &options) { scaled_mm(a, b, of_a, of_b, out, extras, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Values sums = biased_sums(in);
        double amax = 0;
        for (const double result : sums) amax = greater(amax, std::abs(result));
        const Values factors = scales_result ? Values(sums.size(), in["scale_result"][0]) : Values();
        return {{"out", epilogue(sums, {}, factors)}, {"amax", {Values{amax}}}};
    }

    void draw_extras(Random &random) override {
        bias_type = random.one_of<sylvite_type>({0, SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
        scales_result = sylvite_type_bytes(out_type) == 1 && random.coin();
        finds_amax = random.coin();
        fast_accum = random.coin();
    }
    void take_all_extras() override {
        scales_result = sylvite_type_bytes(out_type) == 1;
        bias_type = scales_result ? SYLVITE_F32 : out_type;
        finds_amax = true;
    }
};

} // namespace

void describe_scaled_mm(Catalog &catalog) {
    catalog.add_calls(every_scaling<ScaledMm>().with(&ScaledMm::out_type, floats_and_fp8));

    const auto add = [&](const char *name, Scale a, Scale b) -> ScaledMm & {
        return catalog.add_mode(name, in_e4m3(ScaledMm(), a, b));
    };
    add("fp8-tensor", Scale::tensor, Scale::tensor);
    add("fp8-tensor-fast", Scale::tensor, Scale::tensor).fast_accum = true;
    add("fp8-row", Scale::row, Scale::row);
    add("fp8-row-fast", Scale::row, Scale::row).fast_accum = true;
    add("fp8-block", Scale::block_1x128, Scale::block_128x128);
    add("fp8-1x128", Scale::block_1x128, Scale::block_1x128);
    add("fp8-weights", Scale::none, Scale::row).a_type = SYLVITE_BF16;
}

} // namespace sylvite::oracle
