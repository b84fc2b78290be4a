#include "generators/variants.h"
#include "schedules/pointer_batches.h"

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class Matmul : public Generator<Matmul> {
public:
    GeneratorParam<Variants> variants{"variants", Variants::All, variant_sets};

    Input<Buffer<void, 4>> a{"a"}, b{"b"};
    Output<Buffer<void, 4>> out{"out"};

    void generate() {
        const RDom k(0, a.dim(0).extent(), "k");
        product(n, m, i, j) += cast<float>(a(k, m, i, j)) * cast<float>(b(n, k, i, j));
        out(n, m, i, j) = cast(out.type(), product(n, m, i, j));
    }

    void schedule() {
        const Schedule schedule(get_pipeline());
        schedule_matmul(schedule, product, variants);
        schedule_pointer_batches(schedule, product);
    }

private:
    Var n{"n"}, m{"m"}, i{"i"}, j{"j"};
    Func product{"product"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Matmul, matmul)
