// What linear layers, gated or not, ask of their arguments.
#pragma once
#include <sylvite/linear.h>

#include "runtime/ops/operation.h"

namespace sylvite::runtime {

inline void check_layer(const Tensor &x, const char *weight_name, const Tensor &weight, sylvite_activation activation,
                        const Tensor &out) {
    require_rank("x", x, 1, SYLVITE_MAX_RANK);
    require_rank(weight_name, weight, 2, 2);
    require(activation >= SYLVITE_IDENTITY && activation <= SYLVITE_SILU, "activation is ", activation,
            ", which is no sylvite_activation");
    require_shape(weight_name, weight, {weight.shape[0], from_end(x, 1)}, ", to match x's last dimension");
    Tensor result = x;
    result.shape[x.rank - 1] = weight.shape[0];
    require_shape("out", out, shape_of(result), ": x's shape, with one column for each row of weight");
}

inline Tensor checked_bias(const char *name, const sylvite_tensor *given, const Tensor &out) {
    const Tensor bias =
        given != nullptr ? checked_tensor(name, given) : absent(out.type, out.memory, {from_end(out, 1)});
    require_type(name, bias, {out.type}, ", as out's is");
    require_shape(name, bias, {from_end(out, 1)}, ", one for each row of weight");
    return bias;
}

} // namespace sylvite::runtime
