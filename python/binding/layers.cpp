// The products of converted layers. They take the layers' state as it is stored, since each view costs Python 2 us.
#include "python/binding/operators.h"
#include "python/binding/weights.h"

#include <sylvite/quantize.h>
#include <sylvite/scaled_mm.h>

namespace sylvite::binding {
namespace {

using Tensors = std::vector<Tensor>;

/// Each list has a tensor for each layer, or is empty. FP8 is stored as integers, and has no group size.
std::vector<Weight> stored_weights(const Tensors &values, const Tensors &scales, const Tensors &zeros,
                                   const Tensors &biases, int64_t group_size) {
    std::vector<Weight> weights;
    for (size_t i = 0; i < values.size(); i++) {
        const auto own = [&](const char *name, const Tensors &list) {
            return list.empty() ? View() : view_of(name, list.at(i));
        };
        Weight weight = {own("weight", values), own("scales", scales), own("zeros", zeros), own("bias", biases),
                         group_size};
        if (group_size == 0 && !scales.empty()) {
            if (weight.values.type != SYLVITE_U8 || weight.scales.type != SYLVITE_I32)
                refuse("its codes are ", name_of(values[i].scalar_type()), " and its scale_bits ",
                       name_of(scales[i].scalar_type()),
                       ", but they must stay torch.uint8 and torch.int32; cast only floating buffers");
            weight.values.type = SYLVITE_E4M3;
            weight.scales.type = SYLVITE_F32;
        }
        weights.push_back(std::move(weight));
    }
    return weights;
}

bool is_continued_by(const View &first, const View &next) {
    if (first == nullptr) return true;
    const auto bytes = first.shape[0] * first.strides[0] * static_cast<int64_t>(sylvite_type_bytes(first.type));
    return first.type == next.type && first.rank == next.rank && first.shape[1] == next.shape[1] &&
           first.strides[0] == next.strides[0] && first.strides[1] == next.strides[1] &&
           reinterpret_cast<intptr_t>(first.data) + bytes == reinterpret_cast<intptr_t>(next.data);
}

/// Makes `first` cover `next` too, if the two lie in memory as one weight would.
bool extend(Weight &first, const Weight &next, int64_t rows_per_scale) {
    if (rows_per_scale == 0 || first.values.shape[0] % rows_per_scale != 0) return false;
    constexpr std::array parts = {&Weight::values, &Weight::scales, &Weight::zeros, &Weight::bias};
    for (const auto part : parts)
        if (!is_continued_by(first.*part, next.*part)) return false;
    for (const auto part : parts) (first.*part).shape[0] += (next.*part).shape[0];
    return true;
}

void launch_fp8(Call &call, const View &x, const View &x_scales, const Weight &weight, const View &out) {
    const View values = weight.values.transposed(), scales = weight.scales.transposed();
    const sylvite_scaled_mm_args args = {sizeof(args), x,           values,  out,     x_scales,
                                         scales,       weight.bias, nullptr, nullptr, false};
    call.launch(sylvite_scaled_mm, &args);
}

/// The layers' results, side by side. `rows_per_scale` is 0 if each has one scale.
void layers(Call &call, const Tensor &x, const OptionalTensor &x_scales, const Tensors &values, const Tensors &scales,
            const Tensors &zeros, const Tensors &biases, int64_t group_size, int64_t rows_per_scale, ScalarType type,
            const OptionalTensor &residual) {
    const std::vector<Weight> weights = stored_weights(values, scales, zeros, biases, group_size);
    int64_t columns = 0;
    for (const Weight &weight : weights) columns += weight.values.shape[0];
    const Tensor result = call.result(x, with_columns(x, columns), type);
    const auto matrix = [](const char *name, const Tensor &tensor) { return merged(name, tensor, {tensor.dim() - 1}); };
    const View rows = matrix("x", x), added = residual ? matrix("residual", *residual) : View();
    View out = matrix("out", result);
    for (size_t next = 0; next < weights.size();) {
        Weight joined = weights[next++];
        while (next < weights.size() && extend(joined, weights[next], rows_per_scale)) next++;
        out.shape[1] = joined.values.shape[0];
        if (joined.values.type == SYLVITE_E4M3) {
            launch_fp8(call, rows, view_of("x_scales", x_scales), joined, out);
        } else {
            launch_linear(call, rows, joined, SYLVITE_IDENTITY, added, out);
        }
        if (out.data != nullptr) out.data = static_cast<char *>(out.data) + out.shape[1] * result.element_size();
    }
}

/// The layers are the gate and the up projection, or one that holds the rows of both.
template <bool quantizes>
void gated_layers(Call &call, const Tensor &x, const OptionalTensor &x_scales, const Tensors &values,
                  const Tensors &scales, const Tensors &zeros, const Tensors &biases, int64_t group_size,
                  int64_t activation, ScalarType type) {
    std::vector<Weight> weights = stored_weights(values, scales, zeros, biases, group_size);
    if (weights.size() == 1) weights = {weights[0].half(0), weights[0].half(1)};
    const Tensor out = call.result(x, with_columns(x, weights.at(0).values.shape[0]), type);
    const View out_scales = quantizes ? view_of("scales", result_scales(call, out, SYLVITE_BY_1X128)) : View();
    launch_gated(call, rows_of("x", x), view_of("x_scales", x_scales), weights.at(0), weights.at(1), activation, false,
                 rows_of("out", out), out_scales);
}

} // namespace

void define_layers() {
    const std::string state = "Tensor x, Tensor? x_scales, Tensor[] values, Tensor[] scales, Tensor[] zeros, "
                              "Tensor[] biases, int group_size";
    define<layers>("layers", state + ", int rows_per_scale, ScalarType dtype, Tensor? residual");
    define<gated_layers<false>>("gated_layers", state + ", int activation, ScalarType dtype");
    define<gated_layers<true>, 2>("gated_layers_quantize", state + ", int activation, ScalarType dtype");
}

} // namespace sylvite::binding
