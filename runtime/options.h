// A caller's options, from this release's header or an earlier one's.
#pragma once
#include "runtime/failure.h"

#include <cstddef>

namespace sylvite::runtime {

/// Members that the caller's struct lacks are 0.
inline Options checked_options(const sylvite_options *given) {
    constexpr size_t first_release_bytes = offsetof(sylvite_options, allocate);
    Options options;
    if (given == nullptr) return options;
    if (given->struct_size != first_release_bytes) checked_struct("options", given);
    std::memcpy(static_cast<sylvite_options *>(&options), given, given->struct_size);
    options.struct_size = sizeof(sylvite_options);
    return options;
}

} // namespace sylvite::runtime
