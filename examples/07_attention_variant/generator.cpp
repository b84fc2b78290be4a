// Causal attention with ALiBi, written as its formula. It has no Sylvite code: the back end finds the mask in the
// select, and the running maximum in exp(x - peak). On an H200, 4 sequences of 4096 with 32 heads take 982 us, and
// compiled FlexAttention 1562; see docs/chains.md.
#include <Halide.h>

using namespace Halide; // NOLINT(google-build-using-namespace)

class Alibi : public Generator<Alibi> {
public:
    Input<Buffer<bfloat16_t, 4>> q{"q"}, k{"k"}, v{"v"};
    Input<Buffer<float, 1>> slopes{"slopes"};
    Output<Buffer<bfloat16_t, 4>> out{"out"};

    void generate() {
        constexpr int size = 128;
        const Var c("c"), j("j"), i("i"), h("h"), b("b");
        const RDom d(0, size), key(0, k.dim(1).extent());
        const Expr kv_head = h / (q.dim(2).extent() / k.dim(2).extent());
        Func score, logit, peak, weight;
        score(j, i, h, b) = sum(cast<float>(q(d, i, h, b)) * cast<float>(k(d, j, kv_head, b))) / std::sqrt(float{size});
        logit(j, i, h, b) = select(j <= i, score(j, i, h, b) + slopes(h) * (j - i), Float(32).min());
        peak(i, h, b) = maximum(logit(key, i, h, b));
        weight(j, i, h, b) = exp(logit(j, i, h, b) - peak(i, h, b));
        const Expr rounded = cast<float>(cast<bfloat16_t>(weight(key, i, h, b)));
        out(c, i, h, b) =
            cast<bfloat16_t>(sum(rounded * cast<float>(v(c, key, kv_head, b))) / sum(weight(key, i, h, b)));
        out.dim(0).set_bounds(0, size);
    }
};

HALIDE_REGISTER_GENERATOR(Alibi, alibi)
