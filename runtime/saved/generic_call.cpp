// The calls of <sylvite/pipeline.h> that take any pipeline.
#include "runtime/pipeline.h"
#include "runtime/saved/loaded_kernel.h"
#include "runtime/saved/shape_formula.h"

#include <algorithm>

namespace sylvite::runtime {
namespace {

using abi::ArgumentInfo;
using abi::Direction;

std::span<const ArgumentInfo> parameters_of(const sylvite_pipeline *pipeline) {
    require(pipeline != nullptr, "pipeline is NULL, but is required");
    return {pipeline->arguments, static_cast<size_t>(pipeline->argument_count)};
}

/// All but what a run checks of every tensor.
void check_arguments(std::span<const ArgumentInfo> parameters, const char *name, const char *count_name,
                     const sylvite_tensor *const *arguments, int32_t count) {
    if (count != std::ssize(parameters)) {
        std::vector<const char *> names;
        for (const ArgumentInfo &info : parameters) names.push_back(info.name);
        require(false, count_name, " is ", count, ", but must be ", names.size(), ", for ", join(names));
    }
    require(arguments != nullptr || count == 0, name, " is NULL, but is required");
    for (const ArgumentInfo &info : parameters) {
        const sylvite_tensor &t = checked_struct(info.name, *arguments++);
        require(t.rank == info.rank, info.name, ".rank is ", t.rank, ", but must be ", info.rank);
        const bool is_scalar = info.direction == Direction::scalar;
        const bool is_fp8 = info.holds == SYLVITE_E4M3 || info.holds == SYLVITE_E5M2;
        require(t.type == info.holds || (is_fp8 ? t.type == SYLVITE_U8 : !is_scalar), info.name, ".type is ",
                TypeName{t.type}, ", but must be ", TypeName{info.holds});
        if (!is_scalar) continue;
        require(checked_tensor(info.name, &t).memory == SYLVITE_HOST, info.name,
                ".memory is SYLVITE_DEVICE, but a scalar must lie in host memory");
        require(t.data != nullptr, info.name, ".data is NULL, but is required");
    }
}

void check_equal_sizes(const sylvite_pipeline &pipeline, const sylvite_tensor *const *inputs) {
    for (const abi::EqualSizes &pair : std::span(pipeline.equal_sizes, pipeline.equal_size_count)) {
        const int64_t size = inputs[pair.argument]->shape[pair.dimension];
        const int64_t other = inputs[pair.other_argument]->shape[pair.other_dimension];
        require(size == other, pipeline.arguments[pair.argument].name, ".shape[", pair.dimension, "] is ", size,
                ", but must equal ", pipeline.arguments[pair.other_argument].name, ".shape[", pair.other_dimension,
                "], which is ", other, ", since the formula indexes them alike");
    }
}

void describe_output(const sylvite_pipeline *pipeline, const sylvite_tensor *const *inputs, int32_t count,
                     int32_t index, sylvite_tensor *output) {
    const std::span<const ArgumentInfo> all = parameters_of(pipeline);
    if (const LoadedKernel *loaded = LoadedKernel::of(*pipeline))
        return loaded->describe_output(inputs, count, index, output);
    const auto first_output = std::ranges::find(all, Direction::output, &ArgumentInfo::direction) - all.begin();
    require(index >= first_output && index < std::ssize(all), "index is ", index, ", but must be an output's, from ",
            first_output, " to ", all.size() - 1);
    checked_struct("output", output);
    check_arguments(all.first(first_output), "inputs", "input_count", inputs, count);
    check_equal_sizes(*pipeline, inputs);

    sylvite_memory memory = SYLVITE_DEVICE;
    for (int32_t i = count; i-- > 0;)
        if (all[i].direction == Direction::input) memory = inputs[i]->memory;
    const ArgumentInfo &info = all[index];
    *output = sylvite_dense(nullptr, info.holds, memory, info.rank, evaluate_shape(info, inputs).data());
}

void run_any(const sylvite_pipeline *pipeline, const sylvite_tensor *const *arguments, int32_t count,
             const sylvite_options *options) {
    const std::span<const ArgumentInfo> all = parameters_of(pipeline);
    if (LoadedKernel *loaded = LoadedKernel::of(*pipeline)) return loaded->run(arguments, count, options);
    check_arguments(all, "arguments", "count", arguments, count);
    std::vector<const void *> pointers(count);
    for (int32_t i = 0; i < count; i++)
        pointers[i] =
            all[i].direction == Direction::scalar ? arguments[i]->data : static_cast<const void *>(arguments[i]);
    run_pipeline(*pipeline, pointers.data(), options);
}

} // namespace

extern "C" {

int32_t sylvite_parameter_count(const sylvite_pipeline *pipeline) {
    return pipeline != nullptr ? pipeline->argument_count : 0;
}

sylvite_status sylvite_get_parameter(const sylvite_pipeline *pipeline, int32_t index, sylvite_parameter *parameter) {
    return guarded(__func__, [&] {
        const std::span<const ArgumentInfo> all = parameters_of(pipeline);
        require(index >= 0 && index < std::ssize(all), "index is ", index, ", but must be from 0 to ", all.size() - 1);
        const ArgumentInfo &info = all[index];
        checked_struct("parameter", parameter) = {sizeof(*parameter), info.name,
                                                  static_cast<sylvite_role>(info.direction), info.holds, info.rank};
    });
}

sylvite_status sylvite_describe_output(const sylvite_pipeline *pipeline, const sylvite_tensor *const *inputs,
                                       int32_t input_count, int32_t index, sylvite_tensor *output) {
    return guarded(pipeline != nullptr ? pipeline->name : __func__,
                   [&] { describe_output(pipeline, inputs, input_count, index, output); });
}

sylvite_status sylvite_run(const sylvite_pipeline *pipeline, const sylvite_tensor *const *arguments, int32_t count,
                           const sylvite_options *options) {
    return guarded(pipeline != nullptr ? pipeline->name : __func__,
                   [&] { run_any(pipeline, arguments, count, options); });
}
}

} // namespace sylvite::runtime
