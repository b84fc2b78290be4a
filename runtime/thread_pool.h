// Threads for the CPU variants. They start on first use, one for each core that the process may run on.
#pragma once
#include <functional>

namespace sylvite::runtime {

/// Runs `task` for 0 to `count` - 1, on this thread and any idle ones. Calls may nest, and may come from many
/// threads. The result is 0, or that of a task that failed.
int parallel_for(int count, const std::function<int(int)> &task);

} // namespace sylvite::runtime
