// What the forms' generators share.
#pragma once
#include <Halide.h>

namespace sylvite::forms {

using namespace Halide; // NOLINT(google-build-using-namespace)

template <int Rank>
using Bf16Input = GeneratorInput<Buffer<bfloat16_t, Rank>>;
template <int Rank>
using Bf16Output = GeneratorOutput<Buffer<bfloat16_t, Rank>>;

inline Expr wide(const Expr &value) {
    return cast<float>(value);
}

inline Expr bf16(const Expr &value) {
    return cast<bfloat16_t>(value);
}

} // namespace sylvite::forms
