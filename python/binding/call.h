// One call of an operator: its results, and its launches on PyTorch's current stream.
#pragma once
#include "python/binding/tensors.h"

#include <torch/csrc/stable/accelerator.h>

#include <exception>

namespace sylvite::binding {

/// Throws what Python should raise for a C function's status.
void check(sylvite_status status);

/// While it holds a list, this thread's launches add to it what they chose, and why.
std::optional<std::vector<std::string>> &explanations();

class Call {
public:
    /// `outs` is empty, or has a tensor for each result.
    Call(bool is_invariant, std::vector<Tensor> outs) : is_invariant_(is_invariant), results_(std::move(outs)) {}

    /// The next result: the caller's tensor, or else a new one on the device of `like`.
    /// With no `type` a new one has that of `like`, and the C API judges the caller's.
    Tensor result(const Tensor &like, std::span<const int64_t> sizes, std::optional<ScalarType> type = {},
                  Sizes strides = {});

    /// For a view of a result. If it is of a copy, the result gets that at the end.
    View written(const Tensor &result, View view);
    View written_rows(const char *name, const Tensor &result) { return written(result, rows_of(name, result)); }

    /// Calls a function of the C API on the device of the first result. Its options follow `arguments`.
    template <class Function, class... Arguments>
    void launch(Function function, const Arguments &...arguments) {
        sylvite_choice choice;
        const sylvite_options options = start(choice);
        finish(function(arguments..., &options), options);
    }

    std::vector<Tensor> results() &&;

private:
    sylvite_options start(sylvite_choice &choice);
    void finish(sylvite_status status, const sylvite_options &options);
    static void *allocate_scratch(size_t bytes, void *call) noexcept;

    bool is_invariant_;
    std::vector<Tensor> results_;
    size_t results_made_ = 0;
    std::vector<std::pair<Tensor, Tensor>> results_and_copies_;
    std::vector<Tensor> scratch_;
    std::exception_ptr scratch_failure_; // It can't pass through C.
    std::optional<torch::stable::accelerator::DeviceGuard> device_guard_;
};

} // namespace sylvite::binding
