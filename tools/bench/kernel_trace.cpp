// Lists a program's kernels on standard error as it ends: "kernel", each one's start and end in nanoseconds, and its
// name. The CUDA driver loads it into any program that has its path in CUDA_INJECTION64_PATH.
#include <cupti.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

namespace {

void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    *size = size_t{64} << 20;
    *buffer = static_cast<uint8_t *>(std::malloc(*size));
    *most_records = 0;
}

void print_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t used) {
    for (CUpti_Activity *record = nullptr; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
        const auto *kernel = reinterpret_cast<const CUpti_ActivityKernel10 *>(record);
        std::fprintf(stderr, "kernel %" PRIu64 " %" PRIu64 " %s\n", kernel->start, kernel->end, kernel->name);
    }
    std::free(buffer);
}

} // namespace

extern "C" int InitializeInjection() {
    std::atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
    return cuptiActivityRegisterCallbacks(give_buffer, print_buffer) == CUPTI_SUCCESS &&
           cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS;
}
