// What the model's generators share: weights in each format, and the residual stream between two products.
#pragma once
#include <sylvite/fp8.h>
#include <sylvite/hand_schedules.h>

using namespace Halide; // NOLINT(google-build-using-namespace)

inline Expr wide(const Expr &value) {
    return cast<float>(value);
}
inline Expr bf16(const Expr &value) {
    return cast<bfloat16_t>(value);
}

enum class Format { bf16, fp8, fp8_blocks, int4 };
inline const std::map<std::string, Format> formats = {
    {"bf16", Format::bf16}, {"fp8", Format::fp8}, {"fp8_blocks", Format::fp8_blocks}, {"int4", Format::int4}};

/// A matrix, or with three dimensions one for each expert. In BF16 its scales go unread.
struct Weight {
    Format format = Format::bf16;
    GeneratorInput<Buffer<>> *codes = nullptr, *scales = nullptr;

    template <class Generator>
    void declare(Generator &generator, const std::string &name, int dimensions = 2) {
        format = generator.format;
        codes = generator.template add_input<Buffer<>>(name, format == Format::bf16 ? BFloat(16) : UInt(8), dimensions);
        scales = generator.template add_input<Buffer<>>(name + "_scales",
                                                        format == Format::int4 ? BFloat(16) : Float(32), dimensions);
    }

    template <class... Row>
    Expr operator()(const Expr &k, const Row &...row) const {
        if (format == Format::bf16) return wide((*codes)(k, row...));
        const Expr scale = wide((*scales)(format == Format::fp8 ? 0 : k / 128, row...));
        if (format != Format::int4) return sylvite::decode_e4m3((*codes)(k, row...)) * scale;
        const Expr nibble = ((*codes)(k / 2, row...) >> cast<uint8_t>(k % 2 * 4)) & 15;
        return wide(bf16((wide(nibble) - 8) * scale));
    }
    [[nodiscard]] Expr rows() const { return codes->dim(1).extent(); }
};

// No kernel computes RMSNorm alone. The one that writes the residual stream also writes it times the next norm's gain,
// and the sum of squares of each block of columns. The product that follows then scales its sums by each row's factor.
constexpr int block = 64;

/// The factor of each row.
inline Func inverse_rms(const GeneratorInput<Buffer<float, 2>> &squares, const Expr &width, const Expr &eps,
                        const Target &target) {
    const Var m("m");
    const RDom b(0, squares.dim(0).extent());
    Func total("total"), factor("factor");
    total(m) += squares(b, m);
    factor(m) = 1 / sqrt(total(m) / width + eps);
    if (target.has_gpu_feature()) total.update().unroll(b, 32); // A spare warp then adds them, during the product.
    return factor;
}

/// The three outputs of a kernel that writes the residual stream, whose width is padded to whole blocks.
struct StreamOutputs {
    GeneratorInput<Buffer<bfloat16_t, 1>> *gain = nullptr;
    GeneratorOutput<Buffer<bfloat16_t, 2>> *stream = nullptr, *gained = nullptr;
    GeneratorOutput<Buffer<float, 2>> *squares = nullptr;

    template <class Generator>
    void declare(Generator &generator) {
        gain = generator.template add_input<Buffer<bfloat16_t, 1>>("gain");
        stream = generator.template add_output<Buffer<bfloat16_t, 2>>("stream");
        gained = generator.template add_output<Buffer<bfloat16_t, 2>>("gained");
        squares = generator.template add_output<Buffer<float, 2>>("stream_squares");
    }

    void define(const Func &value) const {
        const Var n("n"), m("m"), b("b");
        const RDom r(0, block);
        (*stream)(n, m) = bf16(value(n, m));
        (*gained)(n, m) = bf16(value(n, m) * wide((*gain)(n)));
        (*squares)(b, m) = sum(value(b * block + r, m) * value(b * block + r, m));
    }
    [[nodiscard]] std::vector<Func> all() const { return {*stream, *gained, *squares}; }
};
