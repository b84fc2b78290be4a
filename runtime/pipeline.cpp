#include "runtime/pipeline.h"

#include "abi/wide_stride.h"
#include "planning/families.h"
#include "runtime/call.h"
#include "runtime/options.h"

#include <HalideRuntime.h>

#include <algorithm>

namespace sylvite::runtime {
namespace {

using abi::ArgumentInfo;
using abi::Direction;

// The CPU reads both sides of a select, so absent and empty tensors point here.
alignas(64) constexpr std::array<char, 64> zeros{};

halide_type_t halide_type(sylvite_type type) {
    const auto bits = static_cast<uint8_t>(8 * sylvite_type_bytes(type));
    if (type == SYLVITE_BOOL) return {halide_type_uint, 1};
    if (type == SYLVITE_BF16) return {halide_type_bfloat, bits};
    if (type == SYLVITE_F16 || type == SYLVITE_F32 || type == SYLVITE_F64) return {halide_type_float, bits};
    return {type >= SYLVITE_I8 && type <= SYLVITE_I64 ? halide_type_int : halide_type_uint, bits};
}

struct BufferArgument {
    const ArgumentInfo *info;
    Tensor tensor;
    std::array<halide_dimension_t, SYLVITE_MAX_RANK> dimensions{};
    halide_buffer_t buffer{};

    [[nodiscard]] bool has_data() const { return tensor.data != zeros.data() && element_count(tensor) > 0; }

    halide_buffer_t *describe() {
        for (int d = 0; d < tensor.rank; d++) {
            const abi::WideStride stride = abi::WideStride::of(tensor.strides[d]);
            dimensions[tensor.rank - 1 - d] = {0, static_cast<int32_t>(tensor.shape[d]), stride.narrow,
                                               static_cast<uint32_t>(stride.excess)};
        }
        buffer.type = halide_type(info->type);
        buffer.dimensions = tensor.rank;
        buffer.dim = dimensions.data();
        void *data = has_data() ? tensor.data : const_cast<char *>(zeros.data());
        if (tensor.memory == SYLVITE_HOST) {
            buffer.host = static_cast<uint8_t *>(data);
        } else {
            buffer.device = reinterpret_cast<uint64_t>(data);
        }
        return &buffer;
    }
};

BufferArgument checked_buffer(const ArgumentInfo &info, const void *given, bool needs_data) {
    const BufferArgument argument{&info, checked_tensor(info.name, static_cast<const sylvite_tensor *>(given))};
    const Tensor &t = argument.tensor;
    const bool is_fp8_code = info.type == SYLVITE_U8 && (t.type == SYLVITE_E4M3 || t.type == SYLVITE_E5M2);
    require(t.type == info.type || is_fp8_code, info.name, ".type is ", TypeName{t.type}, ", but must be ",
            TypeName{info.type});
    require(t.rank == info.rank, info.name, ".rank is ", t.rank, ", but must be ", info.rank);
    require(t.data != nullptr || !needs_data || !argument.has_data(), info.name, ".data is NULL, but ", info.name,
            " has elements");
    for (int d = 0; d < t.rank && !info.takes_wide_strides; d++)
        if (std::abs(t.strides[d]) > INT32_MAX)
            fail(SYLVITE_UNSUPPORTED, info.name, ".strides[", d, "] is ", t.strides[d],
                 ", but for this argument the limit is ", INT32_MAX, " either way");
    return argument;
}

void check_outputs(std::span<const BufferArgument> buffers, const sylvite_pipeline &pipeline,
                   std::initializer_list<int> in_place) {
    for (const BufferArgument &out : buffers) {
        if (out.info->direction != Direction::output) continue;
        require_distinct_elements(out.info->name, out.tensor);
        for (const BufferArgument &other : buffers) {
            if (&other == &out || out.tensor.data == nullptr) continue;
            if (std::ranges::count(in_place, other.info - pipeline.arguments) > 0 &&
                is_same_view(other.tensor, out.tensor))
                continue;
            require_apart(out.info->name, out.tensor, other.info->name, other.tensor);
        }
    }
}

void check_forced_variant(const sylvite_pipeline &pipeline, const char *variant, bool on_host) {
    if (variant == nullptr) return;
    const std::string_view name(variant, std::strcspn(variant, "/"));
    const std::span variants(pipeline.variants, pipeline.variant_count);
    if (on_host) {
        require(name == "cpu", "options.variant is \"", variant, "\", but tensors in host memory run only \"cpu\"");
    } else if (std::ranges::none_of(variants, [&](const abi::VariantInfo &known) { return name == known.name; })) {
        for (const abi::SlowVariantInfo *slow = pipeline.slow_variants; slow->name != nullptr; slow++)
            require(name != slow->name, "options.variant is \"", variant, "\", which was left out of ", pipeline.name,
                    ": ", slow->reason);
        std::vector<const char *> names;
        for (const abi::VariantInfo &known : variants) names.push_back(known.name);
        require(false, "options.variant is \"", variant, "\", but ", pipeline.name, " has only ", join(names));
    }
}

void check_device(const sylvite_device &device) {
    if (device.sm < planning::oldest_sm())
        fail(SYLVITE_UNSUPPORTED, "the device is an sm_", device.sm, ", but Sylvite needs sm_", planning::oldest_sm(),
             " or later");
    require(device.multiprocessors > 0, "the device has ", device.multiprocessors,
            " multiprocessors, but needs at least 1");
}

/// The ordinal of the one device that holds the data, or -1 if none does in particular.
int common_device(std::span<const BufferArgument> buffers, const sylvite_options &options, const char *&holder) {
    int common = -1;
    const auto include = [&](const char *name, const void *data, const char *member) {
        const int ordinal = device_holding(name, data, member);
        require(ordinal < 0 || common < 0 || ordinal == common, name, " is on device ", ordinal, ", but ", holder,
                " is on device ", common);
        if (ordinal >= 0) std::tie(common, holder) = std::pair(ordinal, name);
    };
    for (const BufferArgument &argument : buffers)
        if (argument.has_data()) include(argument.info->name, argument.tensor.data, ".data");
    if (options.workspace_bytes == 0) return common;

    include("options.workspace", options.workspace, "");
    const int64_t size = std::min<size_t>(options.workspace_bytes, size_t{1} << 56);
    const sylvite_tensor workspace = sylvite_dense(options.workspace, SYLVITE_U8, SYLVITE_DEVICE, 1, &size);
    for (const BufferArgument &argument : buffers)
        require(!may_overlap(workspace, argument.tensor), "options.workspace overlaps ", argument.info->name,
                ", but must share no memory with a tensor");
    return common;
}

void run_with(Call &call, int (*host_code)(void **), std::vector<void *> &argv) {
    void *user_context = &call;
    argv[0] = static_cast<void *>(&user_context);
    call.finish(host_code(argv.data()));
}

void run_on_host(const sylvite_pipeline &pipeline, const sylvite_options &options, std::vector<void *> &argv) {
#if defined(__x86_64__)
    if (pipeline.host_needs_avx2 && __builtin_cpu_supports("avx2") == 0)
        fail(SYLVITE_UNSUPPORTED, "this CPU has no AVX2; build with an empty SYLVITE_CPU_FEATURES");
#endif
    Call call(pipeline, options, nullptr);
    if (call.wants_report()) call.report("cpu", "tensors in host memory");
    run_with(call, options.dry_run != nullptr ? +[](void **) { return 0; } : pipeline.on_host, argv);
}

} // namespace

void require_distinct_elements(const char *name, const Tensor &out) {
    require(!may_overlap_itself(out), name, ".strides is ", Shape{{out.strides, shape_of(out).size()}},
            ", but an output's elements must be distinct");
}

void require_apart(const char *name, const Tensor &out, const char *other_name, const Tensor &other) {
    require(!may_overlap(out, other), name, " (at ", out.data, ") overlaps ", other_name, " (at ", other.data,
            "), but an output must share no memory with another tensor");
}

Tensor absent(sylvite_type type, sylvite_memory memory, std::initializer_list<int64_t> shape) {
    Tensor tensor(zeros.data(), type, shape, memory);
    std::ranges::fill(tensor.strides, 0);
    return tensor;
}

void run_pipeline(const sylvite_pipeline &pipeline, const void *const *arguments, const sylvite_options *given_options,
                  std::initializer_list<int> in_place, bool takes_pointers) {
    const Options options = checked_options(given_options);
    if (options.choice != nullptr) checked_struct("options.choice", options.choice);
    if (options.dry_run != nullptr) check_device(checked_struct("options.dry_run", options.dry_run));

    std::vector<BufferArgument> buffers;
    buffers.reserve(pipeline.argument_count);
    std::vector<void *> argv(pipeline.argument_count + 1);
    for (int i = 0; i < pipeline.argument_count; i++) {
        const ArgumentInfo &info = pipeline.arguments[i];
        if (info.direction == Direction::scalar) {
            argv[i + 1] = const_cast<void *>(arguments[i]);
            continue;
        }
        argv[i + 1] = buffers.emplace_back(checked_buffer(info, arguments[i], options.dry_run == nullptr)).describe();
        require(buffers.back().tensor.memory == buffers[0].tensor.memory, info.name, ".memory differs from ",
                buffers[0].info->name, ".memory, but a call's tensors must all be on the device, or all on the host");
    }
    if (!takes_pointers) check_outputs(buffers, pipeline, in_place);
    const bool on_host = buffers[0].tensor.memory == SYLVITE_HOST;
    check_forced_variant(pipeline, options.variant, on_host);

    if (on_host) {
        run_on_host(pipeline, options, argv);
    } else if (options.dry_run != nullptr) {
        Call call(pipeline, options, nullptr);
        call.takes_pointers = takes_pointers;
        run_with(call, pipeline.on_device, argv);
    } else {
        const char *holder = "";
        const int ordinal = common_device(buffers, options, holder);
        const ContextScope scope(static_cast<CUstream>(options.stream), std::max(ordinal, 0));
        Context &context = scope.context();
        require(ordinal < 0 || ordinal == context.ordinal, holder, " is on device ", ordinal,
                ", but the stream or current context is on device ", context.ordinal);
        check_device(context.device);
        Call call(pipeline, options, &context);
        call.takes_pointers = takes_pointers;
        run_with(call, pipeline.on_device, argv);
    }
}

} // namespace sylvite::runtime

sylvite_status sylvite_run_pipeline(const sylvite_pipeline *pipeline, const void *const *arguments,
                                    const sylvite_options *options) {
    return sylvite::runtime::guarded(pipeline->name,
                                     [&] { sylvite::runtime::run_pipeline(*pipeline, arguments, options); });
}

const char *sylvite_pipeline_name(const sylvite_pipeline *pipeline) {
    return pipeline != nullptr ? pipeline->name : nullptr;
}

int32_t sylvite_variant_count(const sylvite_pipeline *pipeline) {
    return pipeline != nullptr ? pipeline->variant_count : 0;
}

sylvite_status sylvite_get_variant(const sylvite_pipeline *pipeline, int32_t index, sylvite_variant *variant) {
    using namespace sylvite::runtime; // NOLINT(google-build-using-namespace)
    return guarded(__func__, [&] {
        require(pipeline != nullptr, "pipeline is NULL, but is required");
        require(index >= 0 && index < pipeline->variant_count, "index is ", index, ", but must be from 0 to ",
                pipeline->variant_count - 1);
        const sylvite::abi::VariantInfo &v = pipeline->variants[index];
        checked_struct("variant", variant) = {sizeof(*variant), v.name,        v.func,
                                              v.architecture,   v.instruction, v.threads,
                                              v.shared_bytes,   v.code_bytes,  v.is_untested};
    });
}
