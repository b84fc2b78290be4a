#include "planning/families.h"

#include <algorithm>
#include <array>
#include <cstdio>

namespace sylvite::planning {
namespace {

using abi::MainLoop;

constexpr std::array ampere = {Gpu{80, "A100", 108, 163, "80"}, Gpu{86, "A10", 72, 99, "86"},
                               Gpu{87, "Orin", 16, 163, "87"}};
constexpr std::array ada = {Gpu{89, "L40S", 142, 99, "89"}};
constexpr std::array hopper = {Gpu{90, "H100", 132, 227, "90a"}};
constexpr std::array blackwell = {Gpu{100, "B200", 148, 227, "100f"}, Gpu{103, "B300", 148, 227}};
constexpr std::array blackwell_rtx = {Gpu{120, "RTX 5090", 170, 99, "120f"}, Gpu{121, "GB10", 48, 99}};

constexpr std::array all_families = {
    Family{.name = "Ampere", .gpus = ampere, .main_loop = MainLoop::mma},
    Family{.name = "Ada", .gpus = ada, .main_loop = MainLoop::mma, .has_fp8 = true},
    Family{.name = "Hopper",
           .gpus = hopper,
           .main_loop = MainLoop::wgmma,
           .has_fp8 = true,
           .emulates_fp8_mma = true,
           .has_clusters = true},
    Family{.name = "Blackwell",
           .gpus = blackwell,
           .main_loop = MainLoop::tcgen05,
           .has_fp8 = true,
           .emulates_fp8_mma = true,
           .has_clusters = true,
           .has_small_map_fault = true,
           .has_untested = true},
    Family{.name = "BlackwellRtx",
           .gpus = blackwell_rtx,
           .main_loop = MainLoop::tma_mma,
           .has_fp8 = true,
           .has_scaled_fp8_mma = true,
           .has_clusters = true,
           .has_small_map_fault = true,
           .has_untested = true},
};

} // namespace

std::span<const Family> families() {
    return all_families;
}

const Family &family_of(int sm) {
    const auto first_sm = [](const Family &family) { return family.gpus.front().sm; };
    return *(std::ranges::upper_bound(all_families.begin() + 1, all_families.end(), sm, {}, first_sm) - 1);
}

int oldest_sm() {
    return all_families.front().gpus.front().sm;
}

Device typical_device(int sm) {
    const std::span<const Gpu> gpus = family_of(sm).gpus;
    const auto found = std::ranges::find(gpus, sm, &Gpu::sm);
    const Gpu model = found != gpus.end() ? *found : Gpu{sm, "an unknown GPU", 128, 99};
    Device device;
    device.sm = sm;
    device.multiprocessors = model.multiprocessors;
    device.shared_bytes = model.shared_kilobytes * 1024;
    std::snprintf(device.name, sizeof(device.name), "%s", model.name);
    return device;
}

int portable_shared_bytes(const Family &family) {
    return 1024 * std::ranges::min(family.gpus, {}, &Gpu::shared_kilobytes).shared_kilobytes;
}

} // namespace sylvite::planning
