// The products of converted layers. They take the layers' state as it is stored, since each view costs Python 2 us.
#include "python/binding/operators.h"
#include "python/binding/weights.h"

#include <sylvite/quantize.h>
#include <sylvite/scaled_mm.h>

namespace sylvite::binding {
namespace {

using Tensors = std::vector<Tensor>;

/// FP8 is stored as integers, and has no group size.
Weight stored_weight(const Tensor &values, const OptionalTensor &scales, const OptionalTensor &zeros,
                     const OptionalTensor &bias, int64_t group_size) {
    Weight weight = {view_of("weight", values), view_of("scales", scales), view_of("zeros", zeros),
                     view_of("bias", bias), group_size};
    if (group_size != 0 || !scales) return weight;
    if (weight.values.type != SYLVITE_U8 || weight.scales.type != SYLVITE_I32)
        refuse("its codes are ", name_of(values.scalar_type()), " and its scale_bits ", name_of(scales->scalar_type()),
               ", but they must stay torch.uint8 and torch.int32; cast only floating buffers");
    weight.values.type = SYLVITE_E4M3;
    weight.scales.type = SYLVITE_F32;
    return weight;
}

/// Each list has a tensor for each layer, or is empty.
std::vector<Weight> stored_weights(const Tensors &values, const Tensors &scales, const Tensors &zeros,
                                   const Tensors &biases, int64_t group_size) {
    std::vector<Weight> weights;
    for (size_t i = 0; i < values.size(); i++) {
        const auto own = [&](const Tensors &list) { return list.empty() ? OptionalTensor() : list.at(i); };
        weights.push_back(stored_weight(values[i], own(scales), own(zeros), own(biases), group_size));
    }
    return weights;
}

View matrix_of(const char *name, const Tensor &tensor) {
    return merged(name, tensor, {tensor.dim() - 1});
}

/// The rows that a layer multiplies. With a granularity they are FP8, and are quantized here unless they have scales.
struct Input {
    View values, scales;

    Input(Call &call, const Tensor &x, const OptionalTensor &x_scales, int64_t granularity)
        : values(matrix_of("x", x)), scales(view_of("x_scales", x_scales)) {
        if (granularity == 0 || x_scales) return;
        const View wide = values;
        const auto by = static_cast<sylvite_granularity>(granularity);
        static_cast<sylvite_tensor &>(values) = sylvite_dense(nullptr, SYLVITE_E4M3, wide.memory, 2, wide.shape);
        static_cast<sylvite_tensor &>(scales) =
            sylvite_scales_for(nullptr, wide.shape[0], wide.shape[1], by, wide.memory);
        // One allocation holds both.
        constexpr int64_t alignment = 256;
        const int64_t offset = blocks_in(wide.shape[0] * wide.shape[1], alignment) * alignment;
        const int64_t bytes = offset + scales.shape[0] * scales.shape[1] * static_cast<int64_t>(sizeof(float));
        values.copy = new_tensor(x, {&bytes, 1}, ScalarType::Byte);
        values.data = values.copy->data_ptr();
        scales.data = static_cast<char *>(values.data) + offset;
        call.launch(sylvite_quantize, wide, by, values, scales);
    }
};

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

void launch_layer(Call &call, const Input &x, const Weight &weight, const View &residual, const View &out) {
    if (weight.values.type != SYLVITE_E4M3)
        return launch_linear(call, x.values, weight, SYLVITE_IDENTITY, residual, out);
    const View values = weight.values.transposed(), scales = weight.scales.transposed();
    const sylvite_scaled_mm_args args = {sizeof(args), x.values,    values,  out,     x.scales,
                                         scales,       weight.bias, nullptr, nullptr, false};
    call.launch(sylvite_scaled_mm, &args);
}

/// Lists take the dispatcher microseconds, so one layer has an operator of its own. Only FP8 takes no residual.
void layer(Call &call, const Tensor &x, const OptionalTensor &x_scales, const Tensor &values,
           const OptionalTensor &scales, const OptionalTensor &zeros, const OptionalTensor &bias, int64_t group_size,
           int64_t granularity, const OptionalTensor &residual, std::optional<ScalarType> type) {
    if (x.dim() == 0) refuse("x has no dimensions, but must have one or more");
    const Weight weight = stored_weight(values, scales, zeros, bias, group_size);
    const View out = matrix_of("out", call.result(x, with_columns(x, values.size(0)), type));
    launch_layer(call, {call, x, x_scales, granularity}, weight, residual ? matrix_of("residual", *residual) : View(),
                 out);
}

/// The layers' results, side by side. `rows_per_scale` is 0 if each has one scale.
void joined_layers(Call &call, const Tensor &x, const OptionalTensor &x_scales, const Tensors &values,
                   const Tensors &scales, const Tensors &zeros, const Tensors &biases, int64_t group_size,
                   int64_t granularity, int64_t rows_per_scale, std::optional<ScalarType> type) {
    const std::vector<Weight> weights = stored_weights(values, scales, zeros, biases, group_size);
    int64_t columns = 0;
    for (const Weight &weight : weights) columns += weight.values.shape[0];
    const Tensor result = call.result(x, with_columns(x, columns), type);
    const Input input(call, x, x_scales, granularity);
    View out = matrix_of("out", result);
    for (size_t next = 0; next < weights.size();) {
        Weight joined = weights[next++];
        while (next < weights.size() && extend(joined, weights[next], rows_per_scale)) next++;
        out.shape[1] = joined.values.shape[0];
        launch_layer(call, input, joined, {}, out);
        if (out.data != nullptr) out.data = static_cast<char *>(out.data) + out.shape[1] * result.element_size();
    }
}

/// The layers are the gate and the up projection, or one that holds the rows of both.
template <bool quantizes>
void gated_layers(Call &call, const Tensor &x, const OptionalTensor &x_scales, const Tensors &values,
                  const Tensors &scales, const Tensors &zeros, const Tensors &biases, int64_t group_size,
                  int64_t granularity, int64_t activation, std::optional<ScalarType> type) {
    std::vector<Weight> weights = stored_weights(values, scales, zeros, biases, group_size);
    if (weights.size() == 1) weights = {weights[0].half(0), weights[0].half(1)};
    const Tensor out = call.result(x, with_columns(x, weights.at(0).values.shape[0]), type);
    const View out_scales = quantizes ? view_of("scales", result_scales(call, out, SYLVITE_BY_1X128)) : View();
    const Input input(call, x, x_scales, granularity);
    launch_gated(call, input.values, input.scales, weights.at(0), weights.at(1), activation, false,
                 matrix_of("out", out), out_scales);
}

} // namespace

void define_layers() {
    const std::string input = "Tensor x, Tensor? x_scales, ", format = ", int group_size, int granularity, ";
    const std::string one = input + "Tensor values, Tensor? scales, Tensor? zeros, Tensor? bias" + format;
    const std::string several = input + "Tensor[] values, Tensor[] scales, Tensor[] zeros, Tensor[] biases" + format;
    define<layer>("layer", one + "Tensor? residual, ScalarType? dtype");
    define<joined_layers>("joined_layers", several + "int rows_per_scale, ScalarType? dtype");
    define<gated_layers<false>>("gated_layers", several + "int activation, ScalarType? dtype");
    define<gated_layers<true>, 2>("gated_layers_quantize", several + "int activation, ScalarType? dtype");
}

} // namespace sylvite::binding
