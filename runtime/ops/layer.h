// What linear layers, gated or not, ask of their arguments.
#pragma once
#include <sylvite/linear.h>

#include "runtime/ops/operation.h"

namespace sylvite::runtime {

inline void require_activation(sylvite_activation activation) {
    require(activation >= SYLVITE_IDENTITY && activation <= SYLVITE_SILU, "activation is ", activation,
            ", which is no sylvite_activation");
}

inline void check_layer(const Tensor &x, const char *weight_name, const Tensor &weight, sylvite_activation activation,
                        const Tensor &out) {
    require_rank("x", x, 1, SYLVITE_MAX_RANK);
    require_rank(weight_name, weight, 2, 2);
    require_activation(activation);
    require_shape(weight_name, weight, {weight.shape[0], from_end(x, 1)}, ", to match x's last dimension");
    Tensor result = x;
    result.shape[x.rank - 1] = weight.shape[0];
    require_shape("out", out, shape_of(result), ": x's shape, with one column for each row of weight");
}

inline Tensor checked_bias(const char *name, const sylvite_tensor *given, const Tensor &out, sylvite_type type) {
    const Tensor bias = given != nullptr ? checked_tensor(name, given) : absent(type, out.memory, {from_end(out, 1)});
    require_type(name, bias, {type}, type == out.type ? ", as out's is" : "");
    require_shape(name, bias, {from_end(out, 1)}, ", one for each row of weight");
    return bias;
}

inline Tensor checked_bias(const char *name, const sylvite_tensor *given, const Tensor &out) {
    return checked_bias(name, given, out, out.type);
}

/// As rows.
inline Tensor checked_residual(const sylvite_tensor *given, const Tensor &out) {
    if (given == nullptr) return absent(out.type, out.memory, {as_rows("out", out).shape[0], from_end(out, 1)});
    const Tensor residual = checked_tensor("residual", given);
    require_type("residual", residual, {out.type}, ", as out's is");
    require_shape("residual", residual, shape_of(out), ", as out's is");
    return as_rows("residual", residual);
}

inline void require_both_or_neither(const char *first_name, const void *first, const char *second_name,
                                    const void *second) {
    require((first == nullptr) == (second == nullptr), first == nullptr ? first_name : second_name,
            " is NULL, but is required, since ", first == nullptr ? second_name : first_name, " is given");
}

/// An optional argument of the gate, and the same one of the up projection.
inline void require_together(const char *gate_name, const sylvite_tensor *of_gate, const char *up_name,
                             const sylvite_tensor *of_up) {
    require_both_or_neither(gate_name, of_gate, up_name, of_up);
    if (of_gate == nullptr) return;
    const Tensor first = checked_tensor(gate_name, of_gate);
    require_shape(up_name, checked_tensor(up_name, of_up), shape_of(first), ", as the gate's is");
}

} // namespace sylvite::runtime
