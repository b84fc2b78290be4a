// Evaluates an operand's formula into aligned K-major rows, which every main loop can read. Its terms lie one after
// another along k, each padded with zeros.
#pragma once
#include "tile/decoding.cuh"

using sylvite::abi::repack_threads;
using sylvite::abi::repack_tile_rows;
using sylvite::abi::RepackJob;
using sylvite::abi::RepackParams;

/// Threads evaluate runs. They pass through shared memory, so that lanes may cross rows and still store lines.
template <class Reader, class Arguments>
INLINE void pack_tile(const RepackJob &p, const Arguments &args) {
    constexpr int bytes = Reader::element_bytes, per_vector = 16 / bytes, vectors = Reader::run / per_vector;
    constexpr int runs = sylvite::abi::packed_tile_runs(Reader::terms, Reader::run * bytes);
    constexpr int row_threads = repack_threads / repack_tile_rows, own_runs = runs / row_threads;
    constexpr int row_vectors = runs * vectors;
    auto &tile = *reinterpret_cast<uint4(*)[Reader::terms][repack_tile_rows][row_vectors + 1]>(dynamic_shared);
    const int first_k = blockIdx.x % p.k_tiles * runs * Reader::run;
    const int first_row = blockIdx.x / p.k_tiles % p.row_tiles * repack_tile_rows;
    const Batch batch = unflatten_batch<max_batch_dims>(blockIdx.x / p.k_tiles / p.row_tiles, p.batch);
    const int row = p.lanes_cross_rows ? threadIdx.x % repack_tile_rows : threadIdx.x / row_threads;
    const int first_run = p.lanes_cross_rows ? threadIdx.x / repack_tile_rows : threadIdx.x % row_threads;

    if (first_row + row < p.rows) {
        Batch from_batch;
        EACH (d, max_batch_dims) from_batch.at[d] = p.corner.batch[d] + batch.at[d];
        const auto source = Reader::row(args, p.part, p.corner.row + first_row + row, from_batch);
        const auto k_of = [&](int own) { return first_k + (first_run + own * row_threads) * Reader::run; };
        const auto is_whole = [&](int own) { return p.takes_runs && k_of(own) + Reader::run <= p.k; };
        u32 loaded[own_runs][Reader::loaded_words];
        EACH (own, own_runs)
            if (is_whole(own))
                Reader::load(args, p.part, source, u32(k_of(own)) / Reader::run, LoadIntoRegisters{loaded[own]});
        EACH (own, own_runs) {
            if (!is_whole(own)) continue;
            u32 terms[Reader::terms][4 * vectors];
            Reader::decode(args, p.part, source, k_of(own), loaded[own], terms);
            EACH (term, Reader::terms)
                EACH (v, vectors)
                    tile[term][row][(first_run + own * row_threads) * vectors + v] =
                        in_order<Reader>(terms[term] + 4 * v);
        }
#pragma unroll 1
        for (int own = 0; own < own_runs; own++) {
            if (is_whole(own)) continue;
            const int k = k_of(own), run = first_run + own * row_threads;
#pragma unroll 4
            for (int i = 0; i < Reader::run; i++) {
                u32 terms[Reader::terms] = {};
                if (k + i < p.k) Reader::element(args, p.part, source, k + i, terms);
                EACH (term, Reader::terms)
                    reinterpret_cast<Bits<bytes> *>(&tile[term][row][run * vectors])[i] = terms[term];
            }
        }
    }
    __syncthreads();
    Bits<bytes> *to = batch_data<max_batch_dims, Bits<bytes>>(p.to, batch);
    EACH (pass, own_runs * vectors) {
        const int i = pass * repack_threads + threadIdx.x;
        const int own_row = first_row + i / row_vectors, own_k = first_k + i % row_vectors * per_vector;
        if (own_row >= p.rows || own_k >= p.term_stride) continue;
        EACH (term, Reader::terms)
            *reinterpret_cast<uint4 *>(to + own_row * p.to.outer_stride + term * p.term_stride + own_k) =
                tile[term][i / row_vectors][i % row_vectors];
    }
}

/// The product may not start early: one that did took up to a fifth longer.
template <class Algorithm>
INLINE void run_pack(const RepackParams &params, const Algorithm &algorithm) {
    const RepackJob &p = params.jobs[blockIdx.y];
    wait_for_previous_kernel();
    if (blockIdx.x >= p.tiles) return;
    if constexpr (Algorithm::computes_a)
        if (p.side == 0) pack_tile<typename Algorithm::AReader>(p, algorithm.args);
    if constexpr (Algorithm::computes_b)
        if (p.side == 1) pack_tile<typename Algorithm::BReader>(p, algorithm.args);
}
