// Decodes a few rows of an operand into shared memory, a step at a time, in the order that a streamed kernel's lanes
// read them.
#pragma once
#include "tile/decoding.cuh"

template <class Reader, class Arguments, class Stage, int rows, int step_k, int threads>
class RunStager {
public:
    /// Rows from `end_row` on repeat the last one.
    INLINE RunStager(const Arguments &args, int first_row, int end_row, const Batch &batch) : args(args) {
        EACH (pass, passes) {
            runs[pass] = threads % row_runs == 0 && pass > 0 ? runs[0] : kept(run(pass));
            // Those that lie a constant after an earlier one take no register.
            const int earlier = pass % divide_up(8 * row_runs, threads);
            EACH (v, vectors)
                places[pass][v] = earlier < pass
                                      ? places[earlier][v] + Stage::place_of((pass - earlier) * threads / row_runs, 0)
                                      : kept(Stage::place_of(row(pass), run(pass) * vectors + v));
            sources[pass] = Reader::row(args, 0, min(first_row + row(pass), end_row - 1), batch);
        }
    }

    /// Past the end, it repeats the last run: in branches, each load would wait for the one before it.
    INLINE void load(int first_k, int end_k) {
        EACH (pass, passes)
            Reader::load(args, 0, sources[pass], min(runs_in(first_k) + runs[pass], runs_in(end_k) - 1),
                         LoadIntoRegisters{loaded[pass]});
    }

    /// What `load` fetched, and zeros from `end_k` on.
    template <bool is_partial>
    INLINE void store(Stage &stage, int first_k, int end_k) const {
        EACH (pass, passes) {
            if ((pass + 1) * threads > rows * row_runs && row(pass) >= rows) continue;
            const int k = first_k + runs[pass] * Reader::run;
            u32 terms[Reader::terms][4 * vectors] = {};
            if (!is_partial || k < end_k) Reader::decode(args, 0, sources[pass], k, loaded[pass], terms);
            EACH (term, Reader::terms)
                EACH (v, vectors) stage.put(term, places[pass][v], terms[term] + 4 * v);
        }
    }

private:
    static constexpr int vectors = Reader::run * Reader::element_bytes / 16, row_runs = step_k / Reader::run;
    static constexpr int passes = divide_up(rows * row_runs, threads);

    static INLINE int row(int pass) { return (pass * threads + threadIdx.x % threads) / row_runs; }
    static INLINE int run(int pass) { return (pass * threads + threadIdx.x % threads) % row_runs; }
    static INLINE int runs_in(u32 k) { return k / Reader::run; }

    const Arguments &args;
    int places[passes][vectors], runs[passes];
    typename Reader::Row sources[passes];
    u32 loaded[passes][Reader::loaded_words];
};
