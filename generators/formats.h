// Formats that a pipeline chooses among at run time, so that one set of kernels serves several.
#pragma once
#include <sylvite/fp8.h>
#include <sylvite/runtime.h>

namespace sylvite::generators {

/// `stored` as a float. If it is a uint8 or a uint16, the sylvite_type `format` says what it holds.
inline Halide::Expr widen(const Halide::Expr &stored, const Halide::Expr &format) {
    using namespace Halide; // NOLINT(google-build-using-namespace)
    if (stored.type() == UInt(8)) return select(format == SYLVITE_E5M2, decode_e5m2(stored), decode_e4m3(stored));
    if (stored.type() != UInt(16)) return cast<float>(stored);
    return select(format == SYLVITE_F16, cast<float>(reinterpret<float16_t>(stored)),
                  cast<float>(reinterpret<bfloat16_t>(stored)));
}

/// `value` in the sylvite_type `format`, stored as uint8 (FP8), uint16 (BF16 or FP16) or a float type.
inline Halide::Expr narrow(const Halide::Expr &value, const Halide::Type &stored, const Halide::Expr &format) {
    using namespace Halide; // NOLINT(google-build-using-namespace)
    if (stored == UInt(8)) return select(format == SYLVITE_E5M2, encode_e5m2(value), encode_e4m3(value));
    if (stored != UInt(16)) return cast(stored, value);
    return select(format == SYLVITE_F16, reinterpret(stored, cast<float16_t>(value)),
                  reinterpret(stored, cast<bfloat16_t>(value)));
}

/// The scale that takes `amax` to the largest value of the FP8 `format`. The floor keeps the scale of a block of zeros,
/// and its inverse, finite.
inline Halide::Expr fp8_scale(const Halide::Expr &amax, const Halide::Expr &format) {
    return Halide::max(amax, 1e-30F) / Halide::select(format == SYLVITE_E5M2, 57344.0F, 448.0F);
}

/// The cases worth a kernel of their own: each 16-bit format, while `usual` holds. FP32 leaves time for any selects.
inline std::vector<Halide::Expr> usual_cases(const Halide::Type &stored, const Halide::Expr &format,
                                             const Halide::Expr &usual = {}) {
    if (stored.bits() != 16) return {};
    const auto with = [&](int which) { return usual.defined() ? format == which && usual : format == which; };
    return {with(SYLVITE_BF16), with(SYLVITE_F16)};
}

/// The formats of a call whose 16-bit rows may have FP32 vectors beside them.
struct RowFormats {
    Halide::Expr shared;  // The sylvite_type of all the tensors, or 0 if they differ. The usual cases test only this.
    Halide::Expr of_rows; // Read only if they differ.

    [[nodiscard]] Halide::Expr rows() const { return Halide::select(shared == 0, of_rows, shared); }
    /// An element of a vector, which is in `f32` if `is_f32`, and otherwise in `like_rows`.
    [[nodiscard]] Halide::Expr vector(const Halide::Expr &like_rows, const Halide::Expr &f32,
                                      const Halide::Expr &is_f32) const {
        const Halide::Expr widened = widen(like_rows, rows());
        return like_rows.type() == f32.type() ? widened : Halide::select(shared == 0 && is_f32, f32, widened);
    }
};

/// What an FP8 operand's scales may vary along.
enum class Scaling {
    rows,   // Anything but k.
    blocks, // Blocks of 128 along k, with the weights' scales shared by 128 of their rows.
    groups, // Blocks of 128 along k, for each row.
};
inline const std::map<std::string, Scaling> scalings = {
    {"rows", Scaling::rows}, {"blocks", Scaling::blocks}, {"groups", Scaling::groups}};

/// The scale of element (`k`, `row`). One row of `scales` serves `rows` rows, 1 or 128; 0 means there are no scales.
/// If there are several matrices, `matrix` says which.
template <class Buffer, class... Matrix>
Halide::Expr scale_at(Buffer &scales, const Halide::Expr &rows, const Halide::Expr &k, const Halide::Expr &row,
                      Scaling scaling, bool is_weight, const Matrix &...matrix) {
    const Halide::Expr k_block = scaling == Scaling::rows ? 0 : k / 128;
    const bool always_in_blocks = is_weight && scaling == Scaling::blocks;
    return select(rows == 0, 1.0F,
                  scales(k_block, always_in_blocks ? row / 128 : select(rows == 1, row, row / 128), matrix...));
}

} // namespace sylvite::generators
