// Attention whose mask is the user's own. The example in 07_attention_variant has a bias.
#include "tools/forms/support.h"

namespace sylvite::forms {

/// Each sequence is several documents end to end, and a token sees the earlier ones of its own.
struct Documents : Generator<Documents> {
    Bf16Input<4> q{"q"}, k{"k"}, v{"v"};
    Input<Buffer<int, 2>> document{"document"};
    Bf16Output<4> out{"out"};

    void generate() {
        constexpr int size = 128;
        const Var c("c"), j("j"), i("i"), h("h"), b("b");
        const RDom d(0, size), key(0, k.dim(1).extent());
        const Expr kv_head = h / (q.dim(2).extent() / k.dim(2).extent());
        Func logit, weight;
        logit(j, i, h, b) =
            select(j <= i && document(j, b) == document(i, b),
                   sum(wide(q(d, i, h, b)) * wide(k(d, j, kv_head, b))) / std::sqrt(float{size}), Float(32).min());
        weight(j, i, h, b) = exp(logit(j, i, h, b) - maximum(logit(key, i, h, b)));
        out(c, i, h, b) =
            bf16(sum(wide(bf16(weight(key, i, h, b))) * wide(v(c, key, kv_head, b))) / sum(weight(key, i, h, b)));
        out.dim(0).set_bounds(0, size);
    }
};

} // namespace sylvite::forms

HALIDE_REGISTER_GENERATOR(sylvite::forms::Documents, documents)
