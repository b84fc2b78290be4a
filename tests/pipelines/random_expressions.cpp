#include "tests/pipelines/support.h"

#include <random>

/// One random expression for each row of the output. Every operation is exact, so all targets must agree to the bit.
/// The seed also picks the route: scalar loops, vector loops, or a row kernel.
class RandomExpressions : public Generator<RandomExpressions> {
public:
    GeneratorParam<int> seed{"seed", 1};
    Input<Buffer<uint16_t, 2>> in{"in"};
    Output<Buffer<uint32_t, 2>> out{"out"};

    void generate() {
        random_.seed(seed);
        std::vector<Expr> rows(seed % 3 == 0 ? 2 : 16); // A row kernel may not spill.
        for (Expr &row : rows) row = cast<uint32_t>(draw(any_type(), 4));
        out(x_, y_) = mux(y_, rows);
    }

    void schedule() {
        const Var block, thread, lane;
        if (seed % 3 == 0) {
            sylvite::Schedule(get_pipeline()).on(Sm::Ampere).row_kernel({out}).vectors(1);
        } else if (get_target().has_gpu_feature()) {
            out.split(x_, x_, lane, seed % 3 == 1 ? 1 : 4, guarded)
                .vectorize(lane)
                .gpu_tile(x_, block, thread, 32, guarded);
        }
    }

private:
    int below(int count) { return static_cast<int>(random_() % count); }
    Type any_type() { return std::array{UInt(8), Int(8), UInt(16), Int(16), UInt(32)}.at(below(5)); }

    Expr draw(const Type &type, int depth) {
        if (depth == 0) return cast(type, below(8) == 0 ? x_ : Expr(in(x_, below(4))));
        const Expr a = draw(type, depth - 1);
        const int operation = below(17);
        const Expr b = draw(type, operation < 14 ? depth - 1 : 0);
        const auto small = [](const Expr &e) { return cast<float>(cast<int8_t>(e)); };
        // Halide folds two casts into one, and a float cast to a small integer is undefined out of range on the CPU.
        const auto wrapped = [&](const Expr &e) { return cast(type, cast<int>(e) ^ 1); };
        switch (operation) {
        case 0: return a + b;
        case 1: return a - b;
        case 2: return a * b;
        case 3: return a / b;
        case 4: return a % b;
        case 5: return select(a < b, min(a, 7), max(a, b) / 4);
        case 6: return (a & ~b) ^ (a | 3);
        case 7: return (a >> cast(UInt(type.bits()), b & 7)) + (b << 2);
        case 8: return cast(type, absd(a, b));
        case 9: return saturating_add(a, b);
        case 10: return rounding_halving_add(a, b);
        case 11: return wrapped(floor(small(a) * small(b) * 0.25F) + abs(small(b)) - round(small(a) * 0.5F));
        case 12: return wrapped(cast<float>(cast<bfloat16_t>(small(a) * small(b))));
        case 13:
            return cast(type,
                        sylvite::encode_e4m3(small(a) * 3 + sylvite::decode_e5m2(cast<uint8_t>(b) & 0xdf)) & 0x7f);
        case 14: return popcount(a) + count_leading_zeros(b | 1);
        case 15: return saturating_cast(type, draw(any_type(), depth - 1));
        default: return cast(type, draw(any_type(), depth - 1)) % 8 + a;
        }
    }

    Var x_{"x"}, y_{"y"};
    std::mt19937 random_;
};

HALIDE_REGISTER_GENERATOR(RandomExpressions, random_expressions)
