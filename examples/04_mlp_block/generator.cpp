// A transformer's MLP block as one pipeline of three kernels, with its intermediates on the device.
#include <sylvite/fp8.h>
#include <sylvite/hand_schedules.h>

using namespace Halide; // NOLINT(google-build-using-namespace)

class MlpBlock : public Generator<MlpBlock> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"};
    Input<Buffer<bfloat16_t, 1>> gain{"gain"};
    Input<Buffer<uint8_t, 2>> up{"up"}; // e4m3, with a scale for each row.
    Input<Buffer<float, 1>> up_scale{"up_scale"};
    Input<Buffer<bfloat16_t, 2>> down{"down"};
    Output<Buffer<bfloat16_t, 2>> out{"out"};

    void generate() {
        const Expr width = x.dim(0).extent();
        const RDom d(0, width), h(0, up.dim(1).extent());

        Func wide, normalised;
        wide(n, m) = cast<float>(x(n, m));
        mean_square(m) = sum(wide(d, m) * wide(d, m)) / width;
        normalised(n, m) = wide(n, m) / sqrt(mean_square(m) + 1e-5F) * cast<float>(gain(n));
        scale(m) = max(maximum(abs(normalised(d, m))), 1e-30F) / 448;
        codes(n, m) = sylvite::encode_e4m3(normalised(n, m) / scale(m));

        projected(n, m) += sylvite::decode_e4m3(codes(d, m)) * sylvite::decode_e4m3(up(d, n));
        const Expr value = projected(n, m) * scale(m) * up_scale(n);
        hidden(n, m) = cast<bfloat16_t>(value / (1 + exp(-value)));

        reduced(n, m) += cast<float>(hidden(h, m)) * cast<float>(down(h, n));
        out(n, m) = cast<bfloat16_t>(wide(n, m) + reduced(n, m));
    }

    void schedule() {
        const sylvite::Schedule s(get_pipeline());
        hidden.compute_root();
        schedule_rows(s, {scale, codes});
        schedule_fp8_matmul(s, projected, sylvite::Variants::Few);
        schedule_matmul(s, reduced, sylvite::Variants::Few);
    }

private:
    Var n{"n"}, m{"m"};
    Func mean_square{"mean_square"}, scale{"scale"}, codes{"codes"};
    Func projected{"projected"}, hidden{"hidden"}, reduced{"reduced"};
};

HALIDE_REGISTER_GENERATOR(MlpBlock, mlp_block)
