#include "generators/activations.h"
#include "generators/variants.h"

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class Linear : public Generator<Linear> {
public:
    GeneratorParam<Variants> variants{"variants", Variants::All, variant_sets};

    Input<Buffer<void, 2>> x{"x"}, weight{"weight"};
    Input<Buffer<void, 1>> bias{"bias"};
    Input<Buffer<void, 2>> residual{"residual"};
    Input<bool> has_bias{"has_bias"}, has_residual{"has_residual"};
    Input<int> activation{"activation"};
    Output<Buffer<void, 2>> out{"out"};

    void generate() {
        const RDom k(0, x.dim(0).extent(), "k");
        product(n, m) += cast<float>(x(k, m)) * cast<float>(weight(k, n));
        biased(n, m) = product(n, m) + select(has_bias, cast<float>(bias(n)), 0.0F);
        activated(n, m) = activate(activation, biased(n, m));
        out(n, m) =
            cast(out.type(), select(has_residual, activated(n, m) + cast<float>(residual(n, m)), activated(n, m)));
    }

    void schedule() {
        std::vector<Expr> cases;
        if (variants == Variants::All) {
            for (int which = SYLVITE_IDENTITY; which <= SYLVITE_SILU; which++)
                cases.push_back(activation == which && !has_residual);
            cases.push_back(activation == SYLVITE_IDENTITY && has_residual);
        }
        schedule_matmul(Schedule(get_pipeline()), product, variants, cases);
    }

private:
    Var n{"n"}, m{"m"};
    Func product{"product"}, biased{"biased"}, activated{"activated"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Linear, linear)
