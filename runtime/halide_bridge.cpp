// Launches for libraries that Halide's own build made, with the TensorCores autoscheduler. Halide's runtime then owns
// the context, the stream, the buffers and the errors.
#include "abi/requests.h"
#include "runtime/call.h"

#include <HalideRuntime.h>

using sylvite::abi::ChainRequest;
using sylvite::abi::ContractionRequest;
using sylvite::abi::KernelTable;
using sylvite::abi::LoopRequest;
using sylvite::abi::RowRequest;

extern "C" {
// Weak, so that the order of the libraries does not matter. A program that comes here has them all.
[[gnu::weak]] int halide_cuda_acquire_context(void *user_context, CUcontext *context, bool create);
[[gnu::weak]] int halide_cuda_release_context(void *user_context);
[[gnu::weak]] int halide_cuda_get_stream(void *user_context, CUcontext context, CUstream *stream);
[[gnu::weak]] void halide_error(void *user_context, const char *message); // NOLINT(readability-redundant-declaration)

int sylvite_launch_contraction(void *, const KernelTable *, const ContractionRequest *, const void *);
int sylvite_launch_chain(void *, const KernelTable *, const ChainRequest *, const void *);
int sylvite_launch_rows(void *, const KernelTable *, const RowRequest *, const void *);
int sylvite_launch_loops(void *, const KernelTable *, const LoopRequest *, const void *);
}

namespace sylvite::runtime {
namespace {

template <class Launch>
int launch_for_halide(void *user_context, const char *library, const Launch &launch) {
    CUcontext context = nullptr;
    if (const int failed = halide_cuda_acquire_context(user_context, &context, true)) return failed;
    CUstream stream = nullptr;
    int result = halide_cuda_get_stream(user_context, context, &stream);
    const auto run = [&] {
        const ContextScope scope(context);
        sylvite_pipeline pipeline{};
        pipeline.name = library;
        Options options;
        options.stream = stream;
        Call call(pipeline, options, &scope.context());
        call.finish(launch(&call));
    };
    const bool has_failed = result == 0 && guarded(library, run) != SYLVITE_OK;
    halide_cuda_release_context(user_context);
    if (has_failed) {
        halide_error(user_context, sylvite_last_error());
        result = halide_error_code_device_run_failed;
    }
    return result;
}

} // namespace

#define SYLVITE_FOR_HALIDE(launcher, Request)                                                                          \
    extern "C" int launcher##_for_halide(void *user_context, const KernelTable *table, const Request *request,         \
                                         const void *arguments, const char *library) {                                 \
        return launch_for_halide(user_context, library,                                                                \
                                 [&](Call *call) { return launcher(call, table, request, arguments); });               \
    }
SYLVITE_FOR_HALIDE(sylvite_launch_contraction, ContractionRequest)
SYLVITE_FOR_HALIDE(sylvite_launch_chain, ChainRequest)
SYLVITE_FOR_HALIDE(sylvite_launch_rows, RowRequest)
SYLVITE_FOR_HALIDE(sylvite_launch_loops, LoopRequest)

} // namespace sylvite::runtime
