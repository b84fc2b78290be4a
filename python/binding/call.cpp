#include "python/binding/call.h"

#include <array>

// Only PyTorch's CUDA builds have it, and only they have CUDA tensors.
extern "C" [[gnu::weak]] AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device, void **stream);

namespace sylvite::binding {

void check(sylvite_status status) {
    if (status == SYLVITE_OK) return;
    if (status == SYLVITE_INVALID_ARGUMENT) refuse(sylvite_last_error());
    throw std::runtime_error(concat(status == SYLVITE_UNSUPPORTED ? "Not implemented: " : "", sylvite_last_error()));
}

std::optional<std::vector<std::string>> &explanations() {
    thread_local std::optional<std::vector<std::string>> of_this_thread;
    return of_this_thread;
}

Tensor Call::result(const Tensor &like, std::span<const int64_t> sizes, std::optional<ScalarType> type, Sizes strides) {
    const size_t index = results_made_++;
    if (index == results_.size())
        return results_.emplace_back(new_tensor(like, sizes, type ? *type : like.scalar_type(), std::move(strides)));
    const Tensor &out = results_[index];
    constexpr std::array names = {"out[0]", "out[1]", "out[2]"};
    const char *name = results_.size() == 1 ? "out" : names.at(index);
    require_shape(name, out, sizes, "as the result's is");
    if (type && out.scalar_type() != *type)
        refuse(name, ".dtype is ", name_of(out.scalar_type()), ", but must be ", name_of(*type),
               ", as the result's is");
    return out;
}

View Call::written(const Tensor &result, View view) {
    if (!view.copy) return view;
    for (int64_t d = 0; d < result.dim(); d++)
        if (result.stride(d) == 0 && result.size(d) > 1 && result.numel() > 0)
            refuse("out.stride(", d, ") is 0, but an output's elements must be distinct");
    results_and_copies_.emplace_back(result, *view.copy);
    return view;
}

std::vector<Tensor> Call::results() && {
    for (const auto &[result, copy] : results_and_copies_) copy_into(result, copy);
    return std::move(results_);
}

sylvite_options Call::start(sylvite_choice &choice) {
    sylvite_options options{};
    options.struct_size = sizeof(options);
    options.batch_invariant = is_invariant_;
    options.allocate = allocate_scratch;
    options.allocate_data = this;
    if (explanations()) {
        choice.struct_size = sizeof(choice);
        choice.pipeline = nullptr;
        options.choice = &choice;
    }
    if (results_[0].is_cpu()) return options;
    const int32_t device = results_[0].get_device_index();
    if (device != torch::stable::accelerator::getCurrentDeviceIndex()) device_guard_.emplace(device);
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &options.stream));
    return options;
}

void Call::finish(sylvite_status status, const sylvite_options &options) {
    scratch_.clear();
    if (scratch_failure_) std::rethrow_exception(scratch_failure_);
    if (status == SYLVITE_OUT_OF_MEMORY) run_out_of_memory(results_[0], sylvite_last_error());
    check(status);
    if (const sylvite_choice *choice = options.choice; choice != nullptr && choice->pipeline != nullptr)
        explanations()->push_back(
            concat(sylvite_pipeline_name(choice->pipeline), ": ", choice->variant, "\n", choice->reason));
}

/// Scratch memory is PyTorch's, so that its cache, its limits and its graphs all count it.
void *Call::allocate_scratch(size_t bytes, void *call) noexcept {
    Call &self = *static_cast<Call *>(call);
    try {
        const std::array size = {static_cast<int64_t>(bytes)};
        return self.scratch_.emplace_back(new_tensor(self.results_[0], size, ScalarType::Byte)).data_ptr();
    } catch (...) {
        self.scratch_failure_ = std::current_exception();
        return nullptr;
    }
}

} // namespace sylvite::binding
