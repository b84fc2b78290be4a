// The contraction for GPUs from sm_80 on: every warp copies with cp.async, several stages ahead, and multiplies
// with mma.sync, one slice of k behind its loads from shared memory.
#pragma once
#include "contraction/warp_tile.cuh"

constexpr int threads = Schedule::warps_m * Schedule::warps_n * 32;

struct Stage {
    u8 rows[Rows::bytes], columns[Columns::bytes];
};

struct Shared {
    union {
        Stage stages[Schedule::stages];
        SumTile sum_tile;
    };
    Terms terms;
};
static_assert(sizeof(Shared) <= Schedule::shared_bytes);

/// Copies one operand's tiles, 16 bytes a thread. A line is what is contiguous: a row, or one k if transposed.
template <class Side, class Form>
class TileCopier {
public:
    INLINE TileCopier(const ContractionParams &p, const Place &place, Steps steps)
        : rows_left(Side::extent(p) - Side::first(place)),
          k_left(min(p.k - steps.first * Schedule::tile_k, steps.count * Schedule::tile_k)) {
        EACH (part, Side::parts) {
            const Matrix &view = Side::params(p).view[part];
            pitch[part] = (Form::transposed ? view.inner_stride : view.outer_stride) * element_bytes;
            const i64 corner =
                Side::first_in_view(p, place) * view.outer_stride + steps.first * Schedule::tile_k * view.inner_stride;
            const auto *data =
                batch_data<Algorithm::batch_dims, const Bits<element_bytes>>(view, Side::batch_in_view(p, place));
            from[part] = reinterpret_cast<const u8 *>(data + corner) + line() * pitch[part] + byte();
        }
    }

    /// How many of the next tiles cross no edge.
    INLINE int whole_tiles() const { return rows_left >= Side::part_size ? k_left / Schedule::tile_k : 0; }

    /// Past any edge it fills with zeros, which takes several more instructions for each copy.
    template <bool is_whole>
    INLINE void copy_next(u8 *tile) {
        const int lines_left = (Form::transposed ? k_left : rows_left) - line();
        const int along_line = min(Form::transposed ? rows_left : k_left, line_bytes / element_bytes);
        const int bytes = max(min(along_line * element_bytes - byte(), 16), 0);
        EACH (part, Side::parts) {
            const u8 *source = from[part];
            EACH (pass, passes) {
                if (has_line(pass) && is_whole) copy_async(to(tile, part, pass), source);
                if (has_line(pass) && !is_whole)
                    copy_async(to(tile, part, pass), source, pass * lines_per_pass < lines_left ? bytes : 0);
                source += lines_per_pass * pitch[part];
            }
            from[part] += Form::transposed ? Schedule::tile_k * pitch[part] : line_bytes;
        }
        k_left -= Schedule::tile_k;
    }

private:
    static constexpr int element_bytes = Side::Forms::element_bytes;
    static constexpr int lines = Form::transposed ? Schedule::tile_k : Side::part_size;
    static constexpr int line_bytes = Form::transposed ? Side::part_size * element_bytes : Side::row_bytes;
    static constexpr int per_line = line_bytes / 16, lines_per_pass = threads / per_line;
    static constexpr int passes = divide_up(lines, lines_per_pass);

    static INLINE int line() { return threadIdx.x / per_line; }
    static INLINE int byte() { return threadIdx.x % per_line * 16; }
    static INLINE bool has_line(int pass) {
        return lines % lines_per_pass == 0 || pass * lines_per_pass + line() < lines;
    }

    static INLINE u8 *to(u8 *tile, int part, int pass) {
        if constexpr (Form::transposed)
            return tile + swizzled<Side::size * 2>(line() + pass * lines_per_pass, part * line_bytes + byte());
        return tile + (part * lines + pass * lines_per_pass) * line_bytes + swizzled<line_bytes>(line(), byte());
    }

    const u8 *from[Side::parts];
    i64 pitch[Side::parts];
    int rows_left, k_left;
};

template <class RowForm, class ColumnForm>
INLINE void accumulate(const ContractionParams &p, const Arguments &args, const Place &place, Stage *stages,
                       WarpTile &tile) {
    const Steps steps(p);
    TileCopier<Rows, RowForm> rows(p, place, steps);
    TileCopier<Columns, ColumnForm> columns(p, place, steps);
    const auto copy_next = [&]<bool is_whole>(Stage &stage) {
        rows.template copy_next<is_whole>(stage.rows);
        columns.template copy_next<is_whole>(stage.columns);
    };
#pragma unroll 1
    for (int slot = 0; slot < Schedule::stages - 1; slot++)
        copy_next.template operator()<false>(stages[slot]), commit_copies();
    const int whole_steps = min(rows.whole_tiles(), columns.whole_tiles());

    int reading = 0, writing = Schedule::stages - 1;
    Fragments<RowForm, ColumnForm> fragments[2];
    const auto load_slice = [&](int slice) {
        if (slice == 0) {
            wait_for_copies<Schedule::stages - 2>();
            __syncthreads();
        }
        fragments[slice % 2].load(stages[reading].rows, stages[reading].columns, tile.first_row, tile.first_column,
                                  slice);
    };
    load_slice(0);
#pragma unroll 1
    for (int step = 0; step < steps.count; step++) {
        tile.begin_step(p, args, place, steps.first + step);
        if (step < whole_steps) {
            copy_next.template operator()<true>(stages[writing]);
        } else {
            copy_next.template operator()<false>(stages[writing]);
        }
        commit_copies();
        EACH (slice, slices) {
            if (slice == slices - 1) writing = reading, reading = reading == Schedule::stages - 1 ? 0 : reading + 1;
            load_slice((slice + 1) % slices);
            tile.add(fragments[slice % 2]);
        }
        tile.end_step();
    }
}

INLINE void run_contraction(const ContractionParams &p, const Arguments &args) {
    if (adds_partials(p)) return finish_partials(p, args);
    Shared &shared = *reinterpret_cast<Shared *>(dynamic_shared);
    const Place place = place_of(p, first_tile());
    wait_for_previous_kernel();
    shared.terms.compute<threads>(p, args, place, threadIdx.x);

    WarpTile tile(threadIdx.x / 32);
    with_forms(p, [&]<class RowForm, class ColumnForm>(RowForm, ColumnForm) {
        accumulate<RowForm, ColumnForm>(p, args, place, shared.stages, tile);
    });

    wait_for_copies<0>();
    __syncthreads(); // The sums take the stages' place.
    tile.put_into(shared.sum_tile);
    __syncthreads();
    finish_tile<threads>(p, args, place, shared.sum_tile, shared.terms, threadIdx.x);
}
