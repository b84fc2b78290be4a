#include "python/binding/operators.h"
#include "python/binding/weights.h"

#include <sylvite/experts.h>

namespace sylvite::binding {
namespace {

/// Where the scales are missing or malformed, the C API says so.
int64_t implied_group_size(const Tensor &x, const OptionalTensor &gate_up_scales, const OptionalTensor &down_scales) {
    if (!gate_up_scales || !down_scales || gate_up_scales->dim() != 3 || down_scales->dim() != 3) return 0;
    constexpr int64_t whole_row = int64_t{1} << 31;
    const bool has_whole_rows =
        gate_up_scales->element_size() > 1 && gate_up_scales->size(2) == 1 && down_scales->size(2) == 1;
    return has_whole_rows ? whole_row : whole_group_size(x, "gate_up_scales", *gate_up_scales);
}

void experts(Call &call, const Tensor &x, const Tensor &gate_up, const Tensor &down, const Tensor &ids,
             const Tensor &weights, const OptionalTensor &gate_up_bias, const OptionalTensor &down_bias,
             const OptionalTensor &gate_up_scales, const OptionalTensor &down_scales,
             const OptionalTensor &gate_up_zeros, const OptionalTensor &down_zeros, std::optional<int64_t> group_size,
             int64_t activation, double limit, bool interleaved, bool gpt_oss_gate) {
    const View in = view_of("x", x), out = view_of("out", call.result(x, sizes_of(x))), chosen = view_of("ids", ids),
               shares = view_of("weights", weights);
    const Weight first = {view_of("gate_up", gate_up), view_of("gate_up_scales", gate_up_scales),
                          view_of("gate_up_zeros", gate_up_zeros), view_of("gate_up_bias", gate_up_bias)};
    const Weight second = {view_of("down", down), view_of("down_scales", down_scales),
                           view_of("down_zeros", down_zeros), view_of("down_bias", down_bias)};
    if (!group_size && first.values.type == SYLVITE_U8) group_size = implied_group_size(x, gate_up_scales, down_scales);
    const sylvite_experts_args args = {sizeof(args),
                                       in,
                                       first.values,
                                       second.values,
                                       chosen,
                                       shares,
                                       out,
                                       first.bias,
                                       second.bias,
                                       static_cast<sylvite_activation>(activation),
                                       static_cast<float>(limit),
                                       interleaved,
                                       gpt_oss_gate,
                                       first.scales,
                                       second.scales,
                                       first.zeros,
                                       second.zeros,
                                       group_size.value_or(0)};
    call.launch(sylvite_experts, &args);
}

void route(Call &call, const Tensor &logits, int64_t k, bool sigmoid, bool renormalize) {
    const Sizes sizes = {logits.size(0), k};
    const View scores = view_of("logits", logits), ids = view_of("ids", call.result(logits, sizes, ScalarType::Int)),
               weights = view_of("weights", call.result(logits, sizes, ScalarType::Float));
    const sylvite_route_args args = {sizeof(args), scores, ids, weights, sigmoid, renormalize};
    call.launch(sylvite_route, &args);
}

} // namespace

void define_experts() {
    define<experts>("experts",
                    "Tensor x, Tensor gate_up, Tensor down, Tensor ids, Tensor weights, Tensor? gate_up_bias, "
                    "Tensor? down_bias, Tensor? gate_up_scales, Tensor? down_scales, Tensor? gate_up_zeros, "
                    "Tensor? down_zeros, int? group_size, int activation, float limit, bool interleaved, "
                    "bool gpt_oss_gate");
    define<route, 2>("route", "Tensor logits, SymInt k, bool sigmoid, bool renormalize");
}

} // namespace sylvite::binding
