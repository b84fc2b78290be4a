// What each GPU family has. Nothing else compares SM versions, apart from which code runs where.
#pragma once
#include "abi/kernel_table.h"

#include <sylvite/runtime.hpp>

#include <span>

namespace sylvite::planning {

/// The shared memory that the GPU keeps for each block, besides what the block asks for.
constexpr int reserved_shared_bytes = 1024;

/// A well-known GPU. An SM version's first is the one to choose for when none is at hand.
struct Gpu {
    int sm;
    const char *name;
    int multiprocessors, shared_kilobytes; // The most that a block may have.
    int gigabytes_per_second;              // Of its memory, at the peak.
    const char *target = nullptr;          // As SYLVITE_SMS names it, if kernels can be compiled for it.
};

struct Family {
    const char *name; // Its enumerator in `Sm`.
    /// Ascending. The family also has every later SM version, up to the next family's first.
    std::span<const Gpu> gpus;
    abi::MainLoop main_loop;
    bool has_fp8 = false;             // Conversions, and a matrix instruction.
    bool emulates_fp8_mma = false;    // It takes mma.sync's FP8 form, but runs it as FP16.
    bool has_scaled_fp8_mma = false;  // The block-scaled form.
    bool has_clusters = false;        // And dependent launch.
    bool has_small_map_fault = false; // Some drivers set a wrong bit in a small tensor's map.
    bool has_untested = false;        // Some of its instructions have never been run.
};

/// In the order of `Sm`, which is that of their SM versions.
std::span<const Family> families();

/// An SM version below the first family's counts as that family's.
const Family &family_of(int sm);
int oldest_sm();

/// The best of the targets, as SYLVITE_SMS names them, whose code this SM version runs.
const char *target_for(int sm);

/// With middling limits, if this SM version is unknown.
Device typical_device(int sm);

/// The peak bandwidth of the well-known GPU that the device's name holds, or else of its SM version's first.
int gigabytes_per_second(const sylvite_device &device);

/// The most shared memory that a block may have on every GPU of the family.
int portable_shared_bytes(const Family &family);

} // namespace sylvite::planning
