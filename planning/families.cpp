#include "planning/families.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <string_view>

namespace sylvite::planning {
namespace {

using abi::MainLoop;

constexpr std::array ampere = {Gpu{80, "A100", 108, 163, 2039, "80"}, Gpu{86, "A10", 72, 99, 600, "86"},
                               Gpu{87, "Orin", 16, 163, 205, "87"}};
constexpr std::array ada = {Gpu{89, "L40S", 142, 99, 864, "89"}};
constexpr std::array hopper = {Gpu{90, "H100", 132, 227, 3352, "90a"}, Gpu{90, "H100 PCIe", 114, 227, 2039},
                               Gpu{90, "H200", 132, 227, 4814}};
constexpr std::array blackwell = {Gpu{100, "B200", 148, 227, 8000, "100f"}, Gpu{103, "B300", 148, 227, 8000}};
constexpr std::array blackwell_rtx = {Gpu{120, "RTX 5090", 170, 99, 1792, "120f"}, Gpu{121, "GB10", 48, 99, 273}};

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

Gpu typical_gpu(int sm) {
    const std::span<const Gpu> gpus = family_of(sm).gpus;
    const auto found = std::ranges::find(gpus, sm, &Gpu::sm);
    return found != gpus.end() ? *found : Gpu{sm, "an unknown GPU", 128, 99, 2000};
}

} // namespace

std::span<const Family> families() {
    return all_families;
}

const Family &family_of(int sm) {
    const auto first_sm = [](const Family &family) { return family.gpus.front().sm; };
    return *(std::ranges::upper_bound(all_families.begin() + 1, all_families.end(), sm, {}, first_sm) - 1);
}

const char *target_for(int sm) {
    const char *best = all_families.front().gpus.front().target;
    for (const Gpu &gpu : family_of(sm).gpus)
        if (gpu.target != nullptr && gpu.sm <= sm && gpu.sm / 10 == sm / 10) best = gpu.target;
    return best;
}

int oldest_sm() {
    return all_families.front().gpus.front().sm;
}

Device typical_device(int sm) {
    const Gpu model = typical_gpu(sm);
    Device device;
    device.sm = sm;
    device.multiprocessors = model.multiprocessors;
    device.shared_bytes = model.shared_kilobytes * 1024;
    std::snprintf(device.name, sizeof(device.name), "%s", model.name);
    return device;
}

int gigabytes_per_second(const sylvite_device &device) {
    const std::string_view name(device.name, strnlen(device.name, sizeof(device.name)));
    int rate = typical_gpu(device.sm).gigabytes_per_second;
    for (const Gpu &gpu : family_of(device.sm).gpus)
        if (gpu.sm == device.sm && name.find(gpu.name) != std::string_view::npos) rate = gpu.gigabytes_per_second;
    return rate;
}

int portable_shared_bytes(const Family &family) {
    return 1024 * std::ranges::min(family.gpus, {}, &Gpu::shared_kilobytes).shared_kilobytes;
}

} // namespace sylvite::planning
