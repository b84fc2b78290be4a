#include "tests/pipelines/support.h"

/// Row 0 of each output is for e4m3, and row 1 for e5m2.
class Conversions : public Generator<Conversions> {
public:
    Input<Buffer<uint32_t, 1>> bits{"bits"};
    Output<Buffer<float, 2>> decoded{"decoded"};
    Output<Buffer<uint8_t, 2>> from_bf16{"from_bf16"}, from_f16{"from_f16"}, from_f32{"from_f32"};
    Output<Buffer<bfloat16_t, 1>> narrowed{"narrowed"};

    void generate() {
        const Var i("i"), format("format"), block, thread;
        const auto encode = [&](const Expr &value) {
            return select(format == 0, sylvite::encode_e4m3(value), sylvite::encode_e5m2(value));
        };
        const Expr code = cast<uint8_t>(bits(i)), half = cast<uint16_t>(bits(i));
        decoded(i, format) = select(format == 0, sylvite::decode_e4m3(code), sylvite::decode_e5m2(code));
        from_bf16(i, format) = encode(reinterpret<bfloat16_t>(half));
        from_f16(i, format) = encode(reinterpret<float16_t>(half));
        from_f32(i, format) = encode(reinterpret<float>(bits(i)));
        narrowed(i) = cast<bfloat16_t>(reinterpret<float>(bits(i)));
        narrowed.gpu_tile(i, block, thread, 128, guarded); // The others get the default schedule.
    }
};

HALIDE_REGISTER_GENERATOR(Conversions, conversions)
