// Estimates how long a plan takes. Only the order of the estimates matters.
#pragma once
#include "planning/plan.h"

#include <sylvite/runtime.h>

namespace sylvite::planning {

/// Times in microseconds, which tools/fit/fit_costs.py fitted on Hopper. Other GPUs use the same proportions.
struct Costs {
    double launch = 1.92;
    double cluster = 0.192;                // To start and end one.
    double million_macs = 0.282;           // On one multiprocessor, with 16-bit operands.
    double sustained_million_macs = 0.227; // When they are all busy, and power limits the clock.
    double megabyte_moved = 3.45;          // What L2 traffic adds to that.
    double narrow_columns = 23.4;          // An instruction takes as long as if it had this many more.
    double sustained_narrow_columns = 0.162;
    double promotion = 0.0134;      // As a share of the multiplying.
    double scales = 0.144;          // Likewise.
    double step = 0.12;             // The least, however small the tile.
    double lone_step = 0.03;        // For each step, with no second warpgroup to hide it.
    double lone_promotion = 0.0234; // Likewise.
    double lone_promotion_column = 0.000339;
    double scaled_step = 0.0274;
    double latency = 1.05;         // Of a stage's loads.
    double stages_in_use = 0.1;    // They are being read, so no load is on its way to them.
    double multicast_latency = 0.01; // More, for each other block that must release the stage.
    double busy_latency = 0.173;   // More, if DRAM is never idle.
    double sustained_ping_pong = 0.92;
    double idle_columns = 0.00233; // For each that narrowing takes from a tile.
    double idle_slots = 0.826;     // DRAM is slower, by this much of the share of multiprocessors that have no tile.
    double uneven_blocks = 0.548;  // Likewise, for blocks that take one tile.
    double l2_megabyte = 0.0538;
    double dram_megabyte = 0.211;
    double dram_reread = 0.314;    // More, if several clusters ask for the same part of b.
    double block_megabyte = 8.94;  // Into one block.
    double unaligned_lines = 1.23; // More, if lines of k straddle those of the cache.
    double crowding = 0.591;       // Blocks that may share a multiprocessor are placed unevenly.
    double early_start = 0.149;    // What such blocks gain by starting beside the previous kernel's.
    double tile = 0.268;           // Between one and the next.
    double thousand_outputs = 0.0198;
    double transposed_launch = 0.05; // These three are for tiles that narrow m.
    double transposed_tile = 0.1;
    double thousand_transposed = 0.025;
    double thousand_instructions = 0.0052;
    double deferred = 1.22; // Scales an epilogue's time, if it defers its outputs.
    double rolled = 1.6;    // An epilogue that is not unrolled is this much slower.
    double thousand_unaligned = 0.0787;
    double hidden = 4.33; // An epilogue under another tile's main loop is this much slower.
    double thousand_gathered = 0.235;
    double wave = 1.18; // Of blocks that take one tile.
    double cluster_split = 0.0157;
    double each_cluster_split = 0.142;
    double thousand_exchanged = 0.121;
    double thousand_exchanged_by_columns = 0.08;
    double global_split = 0.982;
    double each_global_split = 0.135;
    double partial_megabyte = 1.07;
    double repacked_megabyte = 0.701;
};

/// How many clusters of this many blocks can run at once.
long long resident_clusters(const sylvite_device &device, int cluster_blocks, int blocks_per_sm);

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device, const Costs &costs = {});

} // namespace sylvite::planning
