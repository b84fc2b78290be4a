// What Halide's host code calls for a printed loop nest: its launch, and the memory of its intermediates.
#include "abi/narrow_indices.h"
#include "abi/requests.h"
#include "runtime/call.h"
#include "runtime/host_services.h"

#include <HalideRuntime.h>

#include <cmath>
#include <cstring>

namespace sylvite::runtime {

/// What a buffer was given in an earlier turn of a loop of the host. It starts as zeros.
struct LastAllocation {
    uint64_t address, bytes;
};

extern "C" int sylvite_reuse_intermediate(void *user_context, halide_buffer_t *buffer, LastAllocation *last) {
    if (buffer->device != 0) return 0;
    const uint64_t bytes = buffer->number_of_elements() > 0 ? buffer->size_in_bytes() : 0;
    // A new allocation checks that the strides fit 32 bits.
    if (last->address != 0 && bytes <= last->bytes && buffer->number_of_elements() <= INT32_MAX) {
        buffer->device = last->address;
        return 0;
    }
    const int failed = sylvite_allocate_intermediate(user_context, buffer);
    *last = {buffer->device, bytes};
    return failed;
}

/// Counts from coordinate 0 as well as from the first, since an index may do either.
extern "C" int sylvite_has_narrow_indices(const halide_buffer_t *buffer) {
    double reach = 0;
    for (int d = 0; d < buffer->dimensions; d++) {
        const halide_dimension_t &own = buffer->dim[d];
        reach += (std::fabs(own.min) + own.extent) * std::fabs(own.stride);
    }
    return reach < abi::narrow_index_limit ? 1 : 0;
}

/// The first slot of `arguments` has a bit for each variant's condition.
extern "C" int sylvite_launch_loops(void *user_context, const abi::KernelTable *table, const abi::LoopRequest *request,
                                    const void *arguments) {
    return Call::callback(user_context, [&](Call &call) {
        long long conditions = 0;
        std::memcpy(&conditions, arguments, sizeof(conditions));
        const std::optional<NamedVariant> forced = call.forced_in(*table, conditions);
        const abi::KernelRecord &kernel =
            forced ? *forced->kernel : *candidates(*table, abi::Role::variant, call.device(), conditions)[0];

        LaunchShape shape;
        double threads = 1;
        for (size_t d = 0; d < 3; d++) {
            if (request->threads[d] <= 0 || request->blocks[d] <= 0) return;
            shape.grid[d] = request->blocks[d];
            shape.block[d] = static_cast<int>(request->threads[d]);
            threads *= shape.block[d];
        }
        if (threads > kernel.threads)
            fail(SYLVITE_UNSUPPORTED, "`", table->func, "` needs ", threads, " threads in a block, but the limit is ",
                 kernel.threads);
        if (request->shared_bytes > call.device().shared_bytes)
            fail(SYLVITE_UNSUPPORTED, "`", table->func, "` needs ", request->shared_bytes,
                 " bytes of shared memory, and this device has ", call.device().shared_bytes);
        shape.shared_bytes = static_cast<int>(request->shared_bytes);
        if (call.wants_report())
            call.report(kernel.name, concat("the loops of `", table->func, "`: ", join(shape.grid, "x"), " blocks of ",
                                            join(shape.block, "x")));
        const CUdeviceptr null = 0; // See ReadOnlyMemory, in the kernels' prelude.
        call.launch(kernel, shape, &null, arguments);
    });
}

} // namespace sylvite::runtime
