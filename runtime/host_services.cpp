// What Halide's host code would ask of Halide's runtime. The back end renames its calls to these.
#include "runtime/host_services.h"

#include "abi/wide_stride.h"
#include "runtime/call.h"
#include "runtime/thread_pool.h"

#include <HalideRuntime.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

using sylvite::runtime::Call;
using sylvite::runtime::fail;

namespace {

template <class Value>
char *append(char *to, const char *end, const char *format, Value value) {
    if (to >= end) return to;
    return to + std::min<ptrdiff_t>(std::snprintf(to, end - to, format, value), end - to);
}

} // namespace

extern "C" {

int sylvite_reject_arguments(void *user_context, const char *message) {
    return Call::callback(user_context, [&](Call &) { fail(SYLVITE_INVALID_ARGUMENT, message); });
}

int sylvite_allocate_intermediate(void *user_context, halide_buffer_t *buffer) {
    if (buffer->device != 0) return 0;
    return Call::callback(user_context, [&](Call &call) {
        // Halide has worked its strides out in 32 bits.
        double stride = 1;
        for (int d = 0; d + 1 < buffer->dimensions; d++) stride *= buffer->dim[d].extent;
        if (stride > INT32_MAX)
            fail(SYLVITE_UNSUPPORTED, "an intermediate needs a stride of ", stride, ", but the limit is ", INT32_MAX);
        buffer->device = call.scratch(buffer->number_of_elements() > 0 ? buffer->size_in_bytes() : 0);
    });
}

int64_t sylvite_wide_stride(const halide_buffer_t *buffer, int dimension) {
    const halide_dimension_t &own = buffer->dim[dimension];
    return own.stride + static_cast<int32_t>(own.flags) * sylvite::abi::WideStride::unit;
}

void *sylvite_host_malloc(void *, size_t bytes) {
    constexpr size_t alignment = 128; // Halide may read one vector past the end.
    return std::aligned_alloc(alignment, (bytes / alignment + 2) * alignment);
}

void sylvite_host_free(void *, void *memory) {
    std::free(memory);
}

int sylvite_host_do_par_for(void *user_context, halide_task_t task, int first, int count, uint8_t *closure) {
    int result = 0;
    const int failed = Call::callback(user_context, [&](Call &) {
        result = sylvite::runtime::parallel_for(count, [&](int i) { return task(user_context, first + i, closure); });
    });
    return failed != 0 ? failed : result;
}

int sylvite_host_error_out_of_memory(void *user_context) {
    return Call::callback(user_context, [](Call &) { throw std::bad_alloc(); });
}

int sylvite_host_error_buffer_allocation_too_large(void *user_context, const char *name, uint64_t bytes,
                                                   uint64_t limit) {
    return Call::callback(user_context, [&](Call &) {
        fail(SYLVITE_UNSUPPORTED, "the intermediate ", name, " needs ", bytes, " bytes, but the limit is ", limit);
    });
}

char *sylvite_host_string_to_string(char *to, char *end, const char *text) {
    return append(to, end, "%s", text);
}

char *sylvite_host_int64_to_string(char *to, char *end, int64_t value, int) {
    return append(to, end, "%" PRId64, value);
}

char *sylvite_host_uint64_to_string(char *to, char *end, uint64_t value, int) {
    return append(to, end, "%" PRIu64, value);
}

char *sylvite_host_double_to_string(char *to, char *end, double value, int) {
    return append(to, end, "%g", value);
}
}
