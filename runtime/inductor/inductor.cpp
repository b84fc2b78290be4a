#include "runtime/inductor/inductor.h"

#include "runtime/call.h"
#include "runtime/log.h"

#include <HalideRuntime.h>

#include <optional>

namespace sylvite::runtime {
namespace {

std::atomic<const sylvite_inductor_allocator *> scratch_allocator = nullptr;

/// What a Call refers to, and so must outlive it.
struct CallSetting {
    CallSetting(void *stream, const char *name)
        : scope(static_cast<CUstream>(stream), 0), allocator(scratch_allocator) {
        pipeline.name = name;
        options.stream = stream;
        options.allocate_data = this;
        if (allocator == nullptr) return;
        options.allocate = [](size_t bytes, void *setting) {
            auto &self = *static_cast<CallSetting *>(setting);
            return self.allocator->allocate(bytes, &self.owners.emplace_back());
        };
    }
    CallSetting(const CallSetting &) = delete;
    CallSetting &operator=(const CallSetting &) = delete;
    ~CallSetting() {
        for (void *owner : owners) allocator->release(owner);
    }

    ContextScope scope;
    const sylvite_inductor_allocator *allocator;
    sylvite_pipeline pipeline{};
    Options options;
    std::vector<void *> owners;
};

struct InductorCall : CallSetting, Call {
    InductorCall(void *stream, const char *name)
        : CallSetting(stream, name), Call(pipeline, options, &scope.context()) {}
};

thread_local std::optional<InductorCall> running_call;

/// Inductor says only that a kernel failed, so the reason goes to the log.
template <class Body>
void reporting(const char *name, const Body &body) {
    if (guarded(name, body) != SYLVITE_OK) write_warning(sylvite_last_error());
}

} // namespace

extern "C" {

void sylvite_set_inductor_allocator(const sylvite_inductor_allocator *allocator) {
    scratch_allocator = allocator;
}

/// The user context of the launches, or null.
void *sylvite_begin_inductor_call(void *stream, const char *name) {
    Call *call = nullptr;
    reporting(name, [&] { call = &running_call.emplace(stream, name); });
    return call;
}

void sylvite_end_inductor_call(void *, void *) {
    if (running_call) reporting(running_call->pipeline_name(), [] { running_call->finish(0); });
    running_call.reset();
}

/// Halide returns from a run of failed checks without its destructors, so this ends the call too.
int sylvite_reject_inductor_call(void *user_context, const char *message) {
    const int result = Call::callback(user_context, [&](Call &) { fail(SYLVITE_INVALID_ARGUMENT, message); });
    sylvite_end_inductor_call(nullptr, nullptr);
    return result;
}

/// Inductor writes a tensor in place by passing it twice, which is safe only if each element is read and then written.
int sylvite_copy_if_overwritten(void *user_context, halide_buffer_t *input, const halide_buffer_t *output) {
    if (input->number_of_elements() == 0 || output->number_of_elements() == 0 || output->device < input->device ||
        output->device + output->size_in_bytes() > input->device + input->size_in_bytes())
        return 0;
    return Call::callback(user_context, [&](Call &call) {
        const size_t bytes = input->size_in_bytes();
        const CUdeviceptr copy = call.scratch(bytes);
        SYLVITE_DRIVER(cuMemcpyDtoDAsync, copy, input->device, bytes,
                       static_cast<CUstream>(static_cast<InductorCall &>(call).options.stream));
        input->device = copy;
    });
}
}

} // namespace sylvite::runtime
