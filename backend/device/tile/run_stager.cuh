// Decodes a few rows of an operand into shared memory, a step at a time, in the order that a streamed kernel's lanes
// read them.
#pragma once
#include "tile/decoding.cuh"

/// A slice of k is four lanes' runs, each of `run_vectors`. A plane holds one vector of each of those, for every row.
template <int terms, int rows, int slices, int run_vectors>
struct StagedRuns {
    // The padding keeps neighbouring vectors of a row on distinct banks.
    static constexpr int pitch = 4 * rows + (run_vectors >= 4 ? 2 : 4);
    uint4 vectors[terms][slices * run_vectors * pitch];

    /// `vector` counts along the step.
    static INLINE u32 place_of(int row, u32 vector) {
        return (vector / (4 * run_vectors) * run_vectors + vector % run_vectors) * pitch + 4 * row +
               vector / run_vectors % 4;
    }
    /// This lane's, in the block of 8 rows.
    INLINE uint4 fragment(int term, int block, int slice, int vector, u32 lane) const {
        return (vectors[term] + lane)[(slice * run_vectors + vector) * pitch + 32 * block];
    }
};

template <class Reader, class Arguments, class Stage, int rows, int step_k, int threads>
class RunStager {
public:
    /// Rows from `end_row` on are left as they are.
    INLINE RunStager(const Arguments &args, int first_row, int end_row, const Batch &batch)
        : args(args), runs_left(kept(min(end_row - first_row, rows) * row_runs - threadIdx.x)) {
        EACH (pass, passes) {
            places[pass] = kept(Stage::place_of(row(pass), run(pass) * vectors));
            run_starts[pass] = threads % row_runs == 0 && pass > 0 ? run_starts[0] : kept(run(pass) * Reader::run);
        }
        EACH (pass, passes) sources[pass] = Reader::row(args, 0, min(first_row + row(pass), end_row - 1), batch);
    }

    /// Past the ends, it repeats the last row and run: in branches, each load would wait for the one before it.
    INLINE void load(int first_k, int end_k) {
        EACH (pass, passes)
            Reader::load(args, 0, sources[pass], min(k(first_k, pass), end_k - Reader::run),
                         LoadIntoRegisters{loaded[pass]});
    }

    /// What `load` fetched, and zeros from `end_k` on.
    INLINE void store(Stage &stage, int first_k, int end_k) const {
        EACH (pass, passes) {
            if (!has_run(pass)) continue;
            u32 terms[Reader::terms][4 * vectors] = {};
            if (k(first_k, pass) < end_k) Reader::decode(args, 0, sources[pass], k(first_k, pass), loaded[pass], terms);
            EACH (term, Reader::terms)
                EACH (v, vectors) {
                    const u32 *words = terms[term] + 4 * v;
                    stage.vectors[term][places[pass] + Stage::place_of(0, v)] = {words[0], words[1], words[2],
                                                                                 words[3]};
                }
        }
    }

private:
    static constexpr int vectors = Reader::run * Reader::element_bytes / 16, row_runs = step_k / Reader::run;
    static constexpr int passes = divide_up(rows * row_runs, threads);

    static INLINE int row(int pass) { return (pass * threads + threadIdx.x) / row_runs; }
    static INLINE int run(int pass) { return (pass * threads + threadIdx.x) % row_runs; }
    INLINE int k(int first_k, int pass) const { return first_k + run_starts[pass]; }
    INLINE bool has_run(int pass) const { return pass * threads < runs_left; }

    const Arguments &args;
    const int runs_left; // From this thread's first on.
    u32 places[passes];
    int run_starts[passes];
    typename Reader::Row sources[passes];
    u32 loaded[passes][Reader::loaded_words];
};
