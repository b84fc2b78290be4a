// GPUs to choose for when none is at hand.
#pragma once
#include <sylvite/runtime.hpp>

#include <algorithm>
#include <array>
#include <cstdio>

namespace sylvite::runtime {

/// A well-known GPU of this SM version.
inline Device typical_device(int sm) {
    struct Known {
        int sm;
        const char *name;
        int multiprocessors, shared_kilobytes;
    };
    static constexpr std::array<Known, 9> known = {{{80, "A100", 108, 163},
                                                    {86, "A10", 72, 99},
                                                    {87, "Orin", 16, 163},
                                                    {89, "L40S", 142, 99},
                                                    {90, "H100", 132, 227},
                                                    {100, "B200", 148, 227},
                                                    {103, "B300", 148, 227},
                                                    {120, "RTX 5090", 170, 99},
                                                    {121, "GB10", 48, 99}}};
    const auto *found = std::ranges::find(known, sm, &Known::sm);
    const Known model = found != known.end() ? *found : Known{sm, "an unknown GPU", 128, 99};
    Device device;
    device.sm = sm;
    device.multiprocessors = model.multiprocessors;
    device.shared_bytes = model.shared_kilobytes * 1024;
    std::snprintf(device.name, sizeof(device.name), "%s", model.name);
    return device;
}

} // namespace sylvite::runtime
