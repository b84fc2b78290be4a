// Estimates how long a plan takes. Only the order of the estimates matters.
#pragma once
#include "runtime/contraction/problem.h"

#include <sylvite/runtime.h>

namespace sylvite::runtime {

/// Times in microseconds, which `sylvite-fit` fitted on Hopper. Other GPUs use the same proportions.
struct Costs {
    double launch = 2.21;
    double cluster = 0.319;                // To start and end one.
    double million_macs = 0.275;           // On one multiprocessor, with 16-bit operands.
    double sustained_million_macs = 0.234; // When they are all busy, and power limits the clock.
    double megabyte_moved = 4.06;          // What L2 traffic adds to that.
    double narrow_columns = 25.6;          // An instruction takes as long as if it had this many more.
    double sustained_narrow_columns = 0.162;
    double promotion = 0.0325;      // As a share of the multiplying.
    double scales = 0.0832;         // Likewise.
    double step = 0.125;            // The least, however small the tile.
    double lone_step = 0.0446;      // For each step, with no second warpgroup to hide it.
    double lone_promotion = 0.0499; // Likewise.
    double lone_promotion_column = 0.000226;
    double scaled_step = 0.0125;
    double missing_row = 1.93e-05; // For each step: TMA is slow to fill rows past the edge.
    double latency = 1.2;          // Of a stage's loads.
    double l2_megabyte = 0.0652;
    double dram_megabyte = 0.246;
    double dram_reread = 0.28;      // More, if several clusters ask for the same part of b.
    double block_megabyte = 9.32;   // Into one block.
    double unaligned_lines = 0.866; // More, if lines of k straddle those of the cache.
    double crowding = 0.238;        // Blocks that may share a multiprocessor are placed unevenly.
    double early_start = 0.406;     // What such blocks gain by starting beside the previous kernel's.
    double tile = 0.355;            // Between one and the next.
    double thousand_outputs = 0.0128;
    double thousand_instructions = 0.00721;
    double deferred = 0.901; // The share of an epilogue that deferring its outputs leaves exposed.
    double rolled = 1.1;     // An epilogue that is not unrolled is this much slower.
    double thousand_unaligned = 0.0849;
    double hidden = 2.7; // An epilogue under another tile's main loop is this much slower.
    double thousand_gathered = 0.223;
    double wave = 1.55; // Of blocks that take one tile.
    double cluster_split = 0.0522;
    double each_cluster_split = 0.154;
    double thousand_exchanged = 0.111;
    double global_split = 0.608;
    double each_global_split = 0.0688;
    double partial_megabyte = 1.39;
    double repacked_megabyte = 0.62;
};

/// How many clusters of this many blocks can run at once.
long long resident_clusters(const sylvite_device &device, int cluster_blocks, int blocks_per_sm);

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device, const Costs &costs = {});

} // namespace sylvite::runtime
