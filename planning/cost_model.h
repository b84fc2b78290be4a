// Estimates how long a plan takes. Only the order of the estimates matters.
#pragma once
#include "planning/plan.h"

#include <sylvite/runtime.h>

namespace sylvite::planning {

/// Times in microseconds, which tools/fit/fit_costs.py fitted on Hopper. Other GPUs use the same proportions.
struct Costs {
    double launch = 1.87;
    double cluster = 0.631;                // To start and end one.
    double million_macs = 0.285;           // On one multiprocessor, with 16-bit operands.
    double sustained_million_macs = 0.166; // When they are all busy, and power limits the clock.
    double fp8_macs = 1.01;                // These two scale those, for twice as many FP8 operands.
    double sustained_fp8 = 1.21;
    double megabyte_moved = 2.51; // What L2 traffic adds to that.
    double narrow_columns = 16.3; // An instruction takes as long as if it had this many more.
    double sustained_narrow_columns = 4.7;
    double promotion = 0.0127;    // As a share of the multiplying.
    double scales = 0.0738;       // Likewise.
    double column_scales = 0.555; // Instead, if each of the instruction's columns has its own.
    double step = 0.0827;         // The least, however small the tile.
    double widened_step = 0.149;  // Instead, if FP8 weights are widened.
    double thousand_widened = 0.0175;
    double lone_step = 0.0186;      // For each step, with no second warpgroup to hide it.
    double lone_promotion = 0.0245; // Likewise.
    double lone_promotion_column = 0.000278;
    double scaled_step = 0.0523;
    double latency = 0.552;            // Of a stage's loads.
    double stages_in_use = 0.0961;     // They are being read, so no load is on its way to them.
    double multicast_latency = 0.0105; // More, for each other block that must release the stage.
    double busy_latency = 0.167;       // More, if DRAM is never idle.
    double sustained_ping_pong = 0.741;
    double idle_columns = 0.00609; // For each that narrowing takes from a tile.
    double idle_slots = 0.392;     // DRAM is slower, by this much of the share of multiprocessors that have no tile.
    double uneven_blocks = 0.178;  // Likewise, for blocks that take one tile.
    double l2_megabyte = 0.061;
    double dram_megabyte = 0.239;
    double dram_reread = 0.373;           // More, if several clusters ask for the same part of b.
    double block_megabyte = 7.53;         // Into one block.
    double unaligned_lines = 0.934;       // More from L2, if an operand's lines straddle those of the cache.
    double unaligned_sectors = 0.535;     // More again, if they straddle its sectors.
    double unaligned_block_lines = 0.183; // These two are the same, into one block.
    double unaligned_block_sectors = 0.393;
    double overhang = 0.341; // For each step, if such a box of a few transposed rows lies past the edge.
    double multicast_step = 0.00552;
    double crowding = 0.488;     // Blocks that may share a multiprocessor are placed unevenly.
    double early_start = 0.0844; // What such blocks gain by starting beside the previous kernel's.
    double tile = 0.553;         // Between one and the next.
    double thousand_outputs = 0.0303;
    double transposed_launch = 0.32; // These three are for tiles that narrow m.
    double transposed_tile = 0.68;
    double thousand_transposed = 0.0304;
    double thousand_instructions = 0.00438;
    double deferred = 0.79; // Scales an epilogue's time, if it defers its outputs.
    double rolled = 1.6;    // An epilogue that is not unrolled is this much slower.
    double thousand_unaligned = 0.13;
    double hidden = 2.76;             // An epilogue under another tile's main loop is this much slower.
    double last_lone_epilogue = 1.42; // Likewise, the last, which has one warpgroup.
    double thousand_gathered = 0.239;
    double wave = 2.13; // Of blocks that take one tile.
    double cluster_split = 0.0153;
    double each_cluster_split = 0.0436;
    double thousand_exchanged = 0.13;
    double thousand_exchanged_by_columns = 0.154;
    double global_split = 1.03;
    double each_global_split = 0.0685;
    double partial_megabyte = 1.01;
    double repack = 2.35;
    double repacked_megabyte = 0.388;
    double transposed_megabyte = 0.9; // Instead, if repacking transposes it.
    double thousand_repacked_tiles = 4.24;
    double direct_tile = 0.0129; // On one multiprocessor, as are the next three.
    double direct_step = 0.068;
    double direct_line = 3.63e-05;
    double thousand_direct = 0.106;
    double direct_latency = 0.537; // Of a step.
};

/// How many clusters of this many blocks can run at once.
long long resident_clusters(const sylvite_device &device, int cluster_blocks, int blocks_per_sm);

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device, const Costs &costs = {});

} // namespace sylvite::planning
