// A pipeline that is both linked in and saved, for the calls that take any.
#include <sylvite/schedule.h>

namespace {

class ScaledProduct : public Halide::Generator<ScaledProduct> {
public:
    Input<Buffer<Halide::bfloat16_t, 2>> a{"a"}, b{"b"};
    Input<float> scale{"scale"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Halide::Var n("n"), m("m");
        const Halide::RDom k(0, a.dim(0).extent());
        product_(n, m) += cast<float>(a(k, m)) * cast<float>(b(k, n));
        out(n, m) = scale * product_(n, m);
    }

    void schedule() {
        sylvite::Schedule(get_pipeline()).on(sylvite::Sm::Ampere).tensor_cores(product_).tile(64, 64, 64);
    }

private:
    Func product_{"product"};
};

} // namespace

HALIDE_REGISTER_GENERATOR(ScaledProduct, scaled_product)
