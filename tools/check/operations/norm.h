// RMSNorm and LayerNorm, for the operations that begin with one.
#pragma once
#include "tools/check/rows.h"

namespace sylvite::oracle {

struct Norm : RowCall {
    static constexpr float eps = 1e-5F;
    bool is_centred = false, has_weight = false, has_bias = false, has_residual = false;
    bool fp32_weight = false, fp32_bias = false; // Else they have x's type.

    [[nodiscard]] virtual bool takes_bias() const { return true; }

    [[nodiscard]] std::string name() const override { return is_centred ? "layer_norm" : "rms_norm"; }
    [[nodiscard]] Launch bind(Binder &t) const override;
    [[nodiscard]] Outputs reference(InputValues &in) const override;
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override;
    void draw_extras(Random &random) override;
    void take_all_extras() override;

protected:
    NormExtras add_extras(Binder &t) const;
};

} // namespace sylvite::oracle
