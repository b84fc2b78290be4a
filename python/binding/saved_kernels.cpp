// Operators for saved kernels. A boxed function has no closure, so each operator's first argument says which kernel it
// is.
#include "python/binding/operators.h"
#include "python/services/services.h"

#include <sylvite/runtime.hpp>

#include <bit>
#include <map>
#include <mutex>
#include <shared_mutex>

namespace sylvite::binding {
namespace {

namespace values = torch::stable::detail;

struct SavedKernel {
    const sylvite_pipeline *pipeline = nullptr;
    std::vector<sylvite_parameter> parameters;
    size_t input_count = 0;
};

std::shared_mutex kernels_mutex;

std::map<int64_t, SavedKernel> &saved_kernels() {
    static auto &all = *new std::map<int64_t, SavedKernel>; // Other threads may still call at exit.
    return all;
}

const SavedKernel &saved_kernel(int64_t number) {
    const std::shared_lock lock(kernels_mutex);
    const auto found = saved_kernels().find(number);
    if (found == saved_kernels().end()) refuse("kernel is ", number, ", but must be the number of one that is loaded");
    return found->second;
}

/// Gives JSON. Names are C identifiers and formulas are arithmetic, so neither needs escaping.
std::string load_kernel(const std::string &path) {
    SavedKernel kernel;
    check(sylvite_load_kernel(path.c_str(), &kernel.pipeline));
    std::vector<std::string> described;
    for (int32_t i = 0; i < sylvite_parameter_count(kernel.pipeline); i++) {
        sylvite_parameter &p = kernel.parameters.emplace_back(Sized<sylvite_parameter>());
        check(sylvite_get_parameter(kernel.pipeline, i, &p));
        const std::string_view shape = sylvite_saved_shape(kernel.pipeline, i);
        kernel.input_count += p.role == SYLVITE_ROLE_OUTPUT ? 0 : 1;
        described.push_back(
            concat("[\"", p.name, "\", ", p.role, ", \"", name_of(dtype_of(p.type)), "\", \"", shape, "\"]"));
    }
    // It is the same in every process, as PyTorch's caches of graphs need.
    const auto number = static_cast<int64_t>(sylvite_saved_checksum(kernel.pipeline) >> 1);
    const std::scoped_lock lock(kernels_mutex);
    saved_kernels().emplace(number, kernel);
    return concat("[\"", sylvite_pipeline_name(kernel.pipeline), "\", ", number, ", [", join(described), "]]");
}

struct Argument {
    OptionalTensor tensor;
    View view;
    int64_t scalar = 0; // The machine is little-endian, so a narrower value is its first bytes.
};

int64_t scalar_bits(const sylvite_parameter &p, StableIValue given) {
    if (p.type == SYLVITE_F32) return std::bit_cast<uint32_t>(static_cast<float>(values::to<double>(given)));
    if (p.type == SYLVITE_F64) return std::bit_cast<int64_t>(values::to<double>(given));
    if (p.type == SYLVITE_BOOL) return values::to<bool>(given) ? 1 : 0;
    const auto value = values::to<int64_t>(given);
    const bool is_signed = p.type <= SYLVITE_I64;
    const int64_t most =
        INT64_MAX >> std::max<int>(63 - 8 * static_cast<int>(sylvite_type_bytes(p.type)) + (is_signed ? 1 : 0), 0);
    const int64_t least = is_signed ? -most - 1 : 0;
    if (value < least || value > most) refuse(p.name, " is ", value, ", but must be from ", least, " to ", most);
    return value;
}

/// One call: the kernel's number, its inputs, the batch-invariant mode, and perhaps its outputs.
class SavedCall {
public:
    SavedCall(StableIValue *stack, bool has_outputs)
        : kernel_(saved_kernel(values::to<int64_t>(stack[0]))), arguments_(kernel_.parameters.size()),
          outputs_(has_outputs ? values::to<std::vector<Tensor>>(stack[kernel_.input_count + 2])
                               : std::vector<Tensor>()),
          call_(values::to<bool>(stack[kernel_.input_count + 1]), outputs_) {
        // The stack's tensors are ours to free, so all are taken before any is refused.
        for (size_t i = 0; i < kernel_.input_count; i++)
            if (kernel_.parameters[i].role == SYLVITE_ROLE_INPUT)
                arguments_[i].tensor = values::to<Tensor>(stack[i + 1]);
        if (const size_t count = arguments_.size() - kernel_.input_count; has_outputs && outputs_.size() != count)
            refuse("out has ", outputs_.size(), " tensors, but must have ", count);
        views_.reserve(arguments_.size());
        for (size_t i = 0; i < arguments_.size(); i++) {
            if (i < kernel_.input_count) {
                describe_input(kernel_.parameters[i], arguments_[i], stack[i + 1]);
            } else {
                arguments_[i].view = view_of(kernel_.parameters[i].name, output(i));
            }
            views_.push_back(&arguments_[i].view);
        }
    }

    template <class Function, class... More>
    std::vector<Tensor> launch(Function function, More... more) && {
        const auto attempt = [&] {
            call_.launch(function, kernel_.pipeline, views_.data(), static_cast<int32_t>(views_.size()), more...);
        };
        try {
            attempt();
        } catch (const std::invalid_argument &) {
            // A loop nest needs an innermost stride of 1, and a generator may ask for other strides.
            if (!pack_inputs()) throw;
            attempt();
        }
        return std::move(call_).results();
    }

private:
    void describe_input(const sylvite_parameter &p, Argument &argument, StableIValue given) {
        if (argument.tensor) {
            argument.view = view_of(p.name, *argument.tensor);
            if (first_tensor_ == nullptr) first_tensor_ = &*argument.tensor;
            return;
        }
        argument.scalar = scalar_bits(p, given);
        static_cast<sylvite_tensor &>(argument.view) =
            sylvite_dense(&argument.scalar, p.type, SYLVITE_HOST, 0, nullptr);
    }

    Tensor output(size_t index) {
        Sized<sylvite_tensor> wanted;
        const sylvite_status status =
            sylvite_describe_output(kernel_.pipeline, views_.data(), static_cast<int32_t>(kernel_.input_count),
                                    static_cast<int32_t>(index), &wanted);
        if (status == SYLVITE_UNSUPPORTED && !outputs_.empty())
            return outputs_[index - kernel_.input_count]; // Its shape is unknown.
        check(status);
        const std::span<const int64_t> sizes(wanted.shape, wanted.rank);
        if (outputs_.empty()) return call_.result(*first_tensor_, sizes, dtype_of(wanted.type));
        const Tensor &given = outputs_[index - kernel_.input_count];
        require_shape(kernel_.parameters[index].name, given, sizes, "as the result's is");
        return given;
    }

    bool pack_inputs() {
        bool any = false;
        for (size_t i = 0; i < kernel_.input_count; i++) {
            OptionalTensor &tensor = arguments_[i].tensor;
            if (!tensor || tensor->is_contiguous()) continue;
            tensor = packed_copy(kernel_.parameters[i].name, *tensor, tensor->scalar_type());
            arguments_[i].view = view_of(kernel_.parameters[i].name, *tensor);
            any = true;
        }
        return any;
    }

    const SavedKernel &kernel_;
    std::vector<Argument> arguments_;
    std::vector<const sylvite_tensor *> views_;
    std::vector<Tensor> outputs_;
    const Tensor *first_tensor_ = nullptr;
    Call call_;
};

void run_allocating(StableIValue *stack, uint64_t, uint64_t) {
    for (const Tensor &result : SavedCall(stack, false).launch(sylvite_run)) *stack++ = values::from(result);
}

void run_writing(StableIValue *stack, uint64_t, uint64_t) {
    SavedCall(stack, true).launch(sylvite_run);
}

void run_surveying(StableIValue *stack, uint64_t, uint64_t) {
    const char *lines = nullptr;
    SavedCall(stack, true).launch(sylvite_saved_survey, &lines);
    stack[0] = values::from(std::string(lines));
}

void define_kernel(int64_t number, const std::string &name, const std::string &parameters) {
    const SavedKernel &kernel = saved_kernel(number);
    define_overloads(name, parameters, kernel.parameters.size() - kernel.input_count, run_allocating, run_writing);
    define_on_devices(name + ".survey", "(" + parameters + ", bool batch_invariant, Tensor(a!)[] out) -> str",
                      run_surveying);
}

void try_tuning(int64_t number, const std::optional<std::string> &table) {
    check(sylvite_saved_try_tuning(saved_kernel(number).pipeline, table ? table->c_str() : nullptr));
}

void merge_tuning(const std::string &path, const std::string &table) {
    check(sylvite_merge_tuning(path.c_str(), table.c_str()));
}

} // namespace

void define_saved_kernels() {
    define_setting("load_kernel", "(str path) -> str", TORCH_BOX(&load_kernel));
    define_setting("define_kernel", "(int kernel, str name, str parameters) -> ()", TORCH_BOX(&define_kernel));
    define_setting("try_tuning", "(int kernel, str? table) -> ()", TORCH_BOX(&try_tuning));
    define_setting("merge_tuning", "(str path, str table) -> ()", TORCH_BOX(&merge_tuning));
}

} // namespace sylvite::binding
