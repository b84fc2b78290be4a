// The shipped kernels in C++17. Each function is the C one of the same name, and throws sylvite::Error.
#pragma once
#include <sylvite/runtime.hpp>
#include <sylvite/sylvite.h>

namespace sylvite {

inline void matmul(const Tensor &a, const Tensor &b, const Tensor &out, const Options &options = {}) {
    check(sylvite_matmul(&a, &b, &out, &options));
}

inline void linear(const Tensor &x, const Tensor &weight, const OptionalTensor &bias, sylvite_activation activation,
                   const OptionalTensor &residual, const Tensor &out, const Options &options = {}) {
    check(sylvite_linear(&x, &weight, pointer_to(bias), activation, pointer_to(residual), &out, &options));
}

struct ScaledMmExtras {
    OptionalTensor bias, scale_result, amax;
    bool fast_accum = false;
};

inline void scaled_mm(const Tensor &a, const Tensor &b, const OptionalTensor &scale_a, const OptionalTensor &scale_b,
                      const Tensor &out, const ScaledMmExtras &extras = {}, const Options &options = {}) {
    Sized<sylvite_scaled_mm_args> args;
    args.a = &a;
    args.b = &b;
    args.out = &out;
    args.scale_a = pointer_to(scale_a);
    args.scale_b = pointer_to(scale_b);
    args.bias = pointer_to(extras.bias);
    args.scale_result = pointer_to(extras.scale_result);
    args.amax = pointer_to(extras.amax);
    args.fast_accum = extras.fast_accum;
    check(sylvite_scaled_mm(&args, &options));
}

} // namespace sylvite
