// Makes functions into PyTorch's operators. _operators.py gives them their shapes and their derivatives.
#pragma once
#include "python/binding/call.h"

#include <torch/csrc/stable/library.h>

#include <tuple>

namespace sylvite::binding {

template <auto function, size_t result_count>
struct Overloads;

template <class... Parameters, void (*function)(Call &, Parameters...), size_t result_count>
struct Overloads<function, result_count> {
    static auto allocating(Parameters... parameters, bool is_invariant) {
        Call call(is_invariant, {});
        function(call, parameters...);
        std::vector<Tensor> results = std::move(call).results();
        if constexpr (result_count == 1) {
            return std::move(results[0]);
        } else {
            return [&]<size_t... index>(std::index_sequence<index...>) {
                return std::tuple(std::move(results[index])...);
            }(std::make_index_sequence<result_count>());
        }
    }

    static void writing(Parameters... parameters, bool is_invariant, const std::vector<Tensor> &outs) {
        Call call(is_invariant, outs);
        function(call, parameters...);
        std::move(call).results();
    }
};

using BoxedKernel = void (*)(StableIValue *, uint64_t, uint64_t);

void define_overloads(const std::string &name, const std::string &parameters, size_t result_count,
                      BoxedKernel allocating, BoxedKernel writing);

/// An operator that takes tensors and has no overloads, or else one that takes none.
void define_on_devices(const std::string &name, const std::string &signature, BoxedKernel kernel);
void define_setting(const std::string &name, const std::string &signature, BoxedKernel kernel);

/// Defines torch.ops.sylvite_kernels.`name`, and its overload `out`. The batch-invariant mode follows `parameters`.
template <auto function, size_t result_count = 1>
void define(const std::string &name, const std::string &parameters) {
    using Both = Overloads<function, result_count>;
    define_overloads(name, parameters, result_count, TORCH_BOX(&Both::allocating), TORCH_BOX(&Both::writing));
}

void define_attention();
void define_experts();
void define_inductor();
void define_layers();
void define_narrow_types();
void define_products();
void define_rows();
void define_saved_kernels();

} // namespace sylvite::binding
