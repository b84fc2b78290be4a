// Launches a printed loop nest for Halide's host code.
#include "abi/requests.h"
#include "runtime/call.h"

namespace sylvite::runtime {

extern "C" int sylvite_launch_loops(void *user_context, const abi::KernelTable *table, const abi::LoopRequest *request,
                                    const void *arguments) {
    return Call::callback(user_context, [&](Call &call) {
        const std::optional<NamedVariant> forced = call.forced_in(*table, 1);
        const abi::KernelRecord &kernel =
            forced ? *forced->kernel : *candidates(*table, abi::Role::variant, call.device())[0];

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
        const int no_params = 0;
        call.launch(kernel, shape, &no_params, arguments);
    });
}

} // namespace sylvite::runtime
