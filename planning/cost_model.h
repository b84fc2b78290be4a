// Estimates how long a plan takes. Only the order of the estimates matters.
#pragma once
#include "planning/plan.h"

#include <sylvite/runtime.h>

namespace sylvite::planning {

/// Times in microseconds, which tools/fit/fit_costs.py fitted on Hopper. Other GPUs use the same proportions.
struct Costs {
    double launch = 1.87;
    double cluster = 0.21;                 // To start and end one.
    double million_macs = 0.262;           // On one multiprocessor, with 16-bit operands.
    double sustained_million_macs = 0.214; // When they are all busy, and power limits the clock.
    double megabyte_moved = 3.55;          // What L2 traffic adds to that.
    double narrow_columns = 28.8;          // An instruction takes as long as if it had this many more.
    double sustained_narrow_columns = 0.162;
    double promotion = 0.0132;      // As a share of the multiplying.
    double scales = 0.144;          // Likewise.
    double column_scales = 0.631;   // Instead, if each of the instruction's columns has its own.
    double step = 0.128;            // The least, however small the tile.
    double lone_step = 0.0293;      // For each step, with no second warpgroup to hide it.
    double lone_promotion = 0.0227; // Likewise.
    double lone_promotion_column = 0.000311;
    double scaled_step = 0.0299;
    double latency = 1.09;             // Of a stage's loads.
    double stages_in_use = 0.0969;     // They are being read, so no load is on its way to them.
    double multicast_latency = 0.0105; // More, for each other block that must release the stage.
    double busy_latency = 0.173;       // More, if DRAM is never idle.
    double sustained_ping_pong = 0.862;
    double idle_columns = 0.00284; // For each that narrowing takes from a tile.
    double idle_slots = 0.579;     // DRAM is slower, by this much of the share of multiprocessors that have no tile.
    double uneven_blocks = 0.475;  // Likewise, for blocks that take one tile.
    double l2_megabyte = 0.0624;
    double dram_megabyte = 0.319;
    double dram_reread = 0.234;    // More, if several clusters ask for the same part of b.
    double block_megabyte = 10.2;  // Into one block.
    double unaligned_lines = 1.23; // More, if lines of k straddle those of the cache.
    double crowding = 0.613;       // Blocks that may share a multiprocessor are placed unevenly.
    double early_start = 0.147;    // What such blocks gain by starting beside the previous kernel's.
    double tile = 0.294;           // Between one and the next.
    double thousand_outputs = 0.0207;
    double transposed_launch = 0.56; // These three are for tiles that narrow m.
    double transposed_tile = 1.21;
    double thousand_transposed = 0.0284;
    double thousand_instructions = 0.00553;
    double deferred = 1.31; // Scales an epilogue's time, if it defers its outputs.
    double rolled = 1.6;    // An epilogue that is not unrolled is this much slower.
    double thousand_unaligned = 0.0787;
    double hidden = 2.91; // An epilogue under another tile's main loop is this much slower.
    double thousand_gathered = 0.216;
    double wave = 1.14; // Of blocks that take one tile.
    double cluster_split = 0.0157;
    double each_cluster_split = 0.137;
    double thousand_exchanged = 0.149;
    double thousand_exchanged_by_columns = 0.167;
    double global_split = 0.979;
    double each_global_split = 0.135;
    double partial_megabyte = 1.07;
    double repacked_megabyte = 0.701;
};

/// How many clusters of this many blocks can run at once.
long long resident_clusters(const sylvite_device &device, int cluster_blocks, int blocks_per_sm);

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device, const Costs &costs = {});

} // namespace sylvite::planning
