// Estimates how long a plan takes. Only the order of the estimates matters.
#pragma once
#include "planning/plan.h"

#include <sylvite/runtime.h>

namespace sylvite::planning {

/// Times in microseconds, which tools/fit/fit_costs.py fitted on Hopper. Other GPUs use the same proportions.
struct Costs {
    double launch = 1.84;
    double cluster = 0.62;                 // To start and end one.
    double million_macs = 0.286;           // On one multiprocessor, with 16-bit operands.
    double sustained_million_macs = 0.156; // When they are all busy, and power limits the clock.
    double fp8_macs = 1.01;                // These two scale those, for twice as many FP8 operands.
    double sustained_fp8 = 1.23;
    double megabyte_moved = 3.05; // What L2 traffic adds to that.
    double narrow_columns = 15.6; // An instruction takes as long as if it had this many more.
    double sustained_narrow_columns = 4.75;
    double promotion = 0.0126;    // As a share of the multiplying.
    double scales = 0.0664;       // Likewise.
    double column_scales = 0.544; // Instead, if each of the instruction's columns has its own.
    double step = 0.0827;         // The least, however small the tile.
    double widened_step = 0.151;  // Instead, if FP8 weights are widened.
    double thousand_widened = 0.0174;
    double lone_step = 0.0196;    // For each step, with no second warpgroup to hide it.
    double lone_promotion = 0.02; // Likewise.
    double lone_promotion_column = 0.000292;
    double scaled_step = 0.0573;
    double latency = 0.587;            // Of a stage's loads.
    double stages_in_use = 0.0962;     // They are being read, so no load is on its way to them.
    double multicast_latency = 0.0105; // More, for each other block that must release the stage.
    double busy_latency = 0.168;       // More, if DRAM is never idle.
    double sustained_ping_pong = 0.723;
    double idle_columns = 0.00605; // For each that narrowing takes from a tile.
    double idle_slots = 0.41;      // DRAM is slower, by this much of the share of multiprocessors that have no tile.
    double uneven_blocks = 0.23;   // Likewise, for blocks that take one tile.
    double l2_megabyte = 0.0614;
    double dram = 1.14;                   // Scales the time at the memory's peak rate.
    double dram_reread = 0.374;           // More, if several clusters ask for the same part of b.
    double block_megabyte = 7.4;          // Into one block.
    double unaligned_lines = 0.995;       // More from L2, if an operand's lines straddle those of the cache.
    double unaligned_sectors = 0.55;      // More again, if they straddle its sectors.
    double unaligned_block_lines = 0.189; // These two are the same, into one block.
    double unaligned_block_sectors = 0.397;
    double overhang = 0.344; // For each step, if such a box of a few transposed rows lies past the edge.
    double multicast_step = 0.00556;
    double crowding = 0.464;     // Blocks that may share a multiprocessor are placed unevenly.
    double early_start = 0.0867; // What such blocks gain by starting beside the previous kernel's.
    double tile = 0.524;         // Between one and the next.
    double thousand_outputs = 0.0307;
    double transposed_launch = 0.303; // These three are for tiles that narrow m.
    double transposed_tile = 0.731;
    double thousand_transposed = 0.0298;
    double uneven_tiles = 1.15; // Scales their rows, if groups of rows take several each.
    double thousand_instructions = 0.00426;
    double deferred = 0.789; // Scales an epilogue's time, if it defers its outputs.
    double rolled = 1.6;     // An epilogue that is not unrolled is this much slower.
    double thousand_unaligned = 0.129;
    double thousand_aux = 0.2; // If a lone warpgroup that narrows n loads an auxiliary operand. Set from one shape.
    double hidden = 2.75;      // An epilogue under another tile's main loop is this much slower.
    double last_lone_epilogue = 1.44; // Likewise, the last, which has one warpgroup.
    double thousand_gathered = 0.238;
    double thousand_gathered_together = 0.5; // More, if the epilogue takes columns together. Set from four shapes.
    double wave = 2;                         // Of blocks that take one tile.
    double cluster_split = 0.0152;
    double each_cluster_split = 0.0446;
    double thousand_exchanged = 0.126;
    double thousand_exchanged_by_columns = 0.15;
    double global_split = 1.03;
    double each_global_split = 0.0655;
    double partial_megabyte = 1.02;
    double repack = 2.78;
    double repacked_megabyte = 0.364;
    double transposed_megabyte = 0.781; // Instead, if repacking transposes it.
    double thousand_repacked_tiles = 4.3;
    double direct_tile = 0.0131; // On one multiprocessor, as are the next three.
    double direct_step = 0.0677;
    double direct_line = 3.58e-05;
    double thousand_direct = 0.111;
    double direct_latency = 0.642; // Of a step.
    double gathered_columns = 34;  // A gathered row takes as long as if the tile had this many more.
    double gathered_step = 0.12;   // These two are the least time for a block to gather a step.
    double thousand_gathered_vectors = 0.2;
    double by_elements = 6;          // Scales packing, if a formula can't load by vectors.
    double million_streamed = 12.2;  // Elements of b that one multiprocessor decodes, for each term.
    double million_split = 130;      // More, if it splits them into terms.
    double million_streamed_fp8 = 5; // More, if it widens them from FP8.
    double million_streamed_macs = 0.27;
    double million_by_warpgroups = 5; // These two take the last one's place with wgmma.
    double million_warpgroup_macs = 0.12;
    double million_staged = 15.7;  // Elements of a.
    double stalled_threads = 83;   // A multiprocessor with this many decodes at half its rate.
    double streamed_latency = 0.7; // Of a step.
    double streamed_tile = 0.9;
    double thousand_streamed_exchanged = 0.056;
};

/// How many clusters of this many blocks can run at once.
long long resident_clusters(const sylvite_device &device, int cluster_blocks, int blocks_per_sm);

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device, const Costs &costs = {});

} // namespace sylvite::planning
