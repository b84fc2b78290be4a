#include "generators/formats.h"

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

/// Each token's best experts, and their weights.
class Route : public Generator<Route> {
public:
    Input<Buffer<void, 2>> logits{"logits"};
    Input<int> logits_type{"logits_type"}, chosen{"k"};
    Input<bool> is_sigmoid{"is_sigmoid"}, renormalizes{"renormalizes"};
    Output<Func> out{"out", {Int(32), Float(32)}, 2};

    void generate() {
        const Expr experts = logits.dim(0).extent();
        const RDom r(0, experts, "r");
        value(e, t) = widen(logits(e, t), logits_type);
        // Integers in the order of the floats, with NaN above all. Halide may add the 1 below to either side.
        const Expr bits = reinterpret<int>(value(e, t));
        key(e, t) = select(is_nan(value(e, t)), INT32_MAX - 1, bits < 0, -(bits & INT32_MAX), bits);
        rank(e, t) = sum(select(key(r, t) > key(e, t) - select(r < e, 1, 0), 1, 0), "better");
        id(j, t) = sum(select(rank(r, t) == j, r, 0), "holder");

        const auto expert_at = [&](const Expr &place) { return clamp(id(place, t), 0, experts - 1); };
        const Expr x = value(e, t), top = value(expert_at(0), t);
        // Sigmoids that are renormalised take a common factor, so that small ones keep their ratios.
        const Expr sigmoid = exp(min(x, 0.0F) - select(renormalizes, min(top, 0.0F), 0.0F)) / (1.0F + exp(-abs(x)));
        score(e, t) = select(is_sigmoid, sigmoid, exp(x - top));
        const Expr total = sum(select(!renormalizes || rank(r, t) < chosen, score(r, t), 0.0F), "total");
        out(j, t) = {id(j, t), score(expert_at(j), t) / select(is_sigmoid && !renormalizes, 1.0F, total)};
    }

    void schedule() {
        logits.dim(0).set_stride(Expr());
        for (OutputImageParam buffer : Func(out).output_buffers()) buffer.dim(0).set_stride(Expr());
        out.bound(j, 0, chosen);
        for (Func each : {value, key, rank, id, score}) {
            each.compute_at(out, t);
            if (get_target().has_gpu_feature()) each.gpu_threads(each.args()[0]);
        }
        if (get_target().has_gpu_feature()) {
            out.gpu_blocks(t).gpu_threads(j);
        } else {
            out.parallel(t, 16, TailStrategy::GuardWithIf);
        }
    }

private:
    Var e{"e"}, j{"j"}, t{"t"};
    Func value{"value"}, key{"key"}, rank{"rank"}, id{"id"}, score{"score"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Route, route)
