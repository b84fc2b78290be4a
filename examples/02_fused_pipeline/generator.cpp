// A pipeline that Sylvite does not ship: attention scores with a soft cap and a causal mask, in one kernel.
#include <sylvite/schedule.h>

using namespace Halide; // NOLINT(google-build-using-namespace)

class SoftCap : public Generator<SoftCap> {
public:
    Input<Buffer<bfloat16_t, 2>> queries{"queries"}, keys{"keys"};
    Input<float> cap{"cap"};
    Output<Buffer<bfloat16_t, 2>> scores{"scores"};

    void generate() {
        const RDom k(0, queries.dim(0).extent());
        product(n, m) += cast<float>(queries(k, m)) * cast<float>(keys(k, n));
        scores(n, m) = cast<bfloat16_t>(select(n <= m, cap * tanh(product(n, m) / cap), -cap));
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        s.on(sylvite::Sm::Hopper).tensor_cores(product).tile(128, 128, 64).cluster(2, 1).ping_pong();
        s.on(sylvite::Sm::Ampere).tensor_cores(product).tile(128, 128, 32).stages(4);
    }

private:
    Var n{"n"}, m{"m"};
    Func product{"product"};
};

HALIDE_REGISTER_GENERATOR(SoftCap, soft_cap)
