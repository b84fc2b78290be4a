// The stages of a warp-specialised main loop: each holds two operands' tiles, and perhaps their scales along k.
#pragma once
#include "instructions/tma.cuh"
#include "tile/cluster.cuh"
#include "tile/operand_tile.cuh"
#include "tile/ring.cuh"

using sylvite::abi::StageParams;

template <class Rows, class Columns, int count>
struct alignas(16) StageScales {
    // Columns come first, as they are read in pairs.
    float values[at_least(count, 1)];

    INLINE float *of_columns() { return values; }
    INLINE float *of_rows() { return values + Columns::scales; }
    INLINE float of_row(int row) const { return Rows::scales ? values[Columns::scales + row / span<Rows>] : 1.0f; }
    INLINE float2 of_column_pair(int block_of_8) const {
        if constexpr (Columns::scale_span == 1)
            return *reinterpret_cast<const float2 *>(values + block_of_8 * 8 + lane_index() % 4 * 2);
        const float both = Columns::scales ? values[block_of_8 * 8 / span<Columns>] : 1.0f;
        return {both, both};
    }

    template <class Tile>
    static constexpr int span = at_least(Tile::scale_span, 1);
};

struct StageShape {
    int count;
    int most; // When a launch narrows the tile.
    bool holds_scales;
};

/// `Rows` and `Columns` are the operands along the matrix instruction's rows and columns.
template <class RowTile, class ColumnTile, StageShape shape>
struct OperandStages {
    using Rows = RowTile;
    using Columns = ColumnTile;
    static constexpr int count = shape.count, scale_count = shape.holds_scales ? Rows::scales + Columns::scales : 0;
    static constexpr bool has_scales = scale_count > 0;
    using Scales = StageScales<Rows, Columns, scale_count>;

    /// Each stage is the rows' tile, and then the columns'. An epilogue may take their place.
    struct Tiles {
        u8 bytes[count * (Rows::bytes + Columns::bytes)];
    };
    struct Control {
        Scales scales[has_scales ? shape.most : 1];
        Ring<shape.most> ring;
    };

    const StageParams &p;
    Tiles &tiles;
    Control &control;

    INLINE PipelineState start() const { return {are_resized ? p.count : count}; }
    INLINE Ring<shape.most> &ring() const { return control.ring; }
    INLINE Scales &scales(PipelineState state) const { return control.scales[has_scales ? state.index : 0]; }

    INLINE int pitch() const { return are_resized ? p.pitch : Rows::bytes + Columns::bytes; }

    template <class Tile>
    INLINE u8 *tile(PipelineState state) const {
        const int row_bytes = are_resized ? p.row_bytes : Rows::bytes;
        return tiles.bytes + state.index * pitch() + (same<Tile, Rows> ? 0 : row_bytes);
    }

    template <class Tile>
    INLINE int bytes_of() const {
        return !are_resized ? Tile::bytes : same<Tile, Rows> ? p.row_bytes : p.pitch - p.row_bytes;
    }

    /// Loads one operand for these steps. The whole warp runs the loop, which keeps its values in uniform registers.
    template <class Tile, class Load>
    INLINE void fill(Load load, StepRange steps, PipelineState &state) const {
#pragma unroll 1
        for (int step = steps.first; step < steps.first + steps.count; step++, state.advance()) {
            ring().wait_empty(state);
            if (is_elected_lane()) load(tile<Tile>(state), step, ring().full[state.index]);
        }
    }

    /// How many arrivals a release makes on a block's barrier, if this many warps of each block take part.
    template <class Cluster>
    static INLINE int releases(Cluster cluster, int warps) {
        return warps * (cluster.blocks() + (has_scales ? 31 : 0));
    }

    /// Tells every block that fills a stage that this warp has read it. Each lane tells one, or none.
    template <class Cluster>
    class Releaser {
    public:
        INLINE Releaser(const OperandStages &stages, Cluster cluster) : empty(stages.ring().empty) {
            // With scales each lane arrives at its own block too, for racecheck's sake. Other blocks write no scales.
            const int other = lane_index() + has_scales;
            tells = other < cluster.blocks();
            if constexpr (Cluster::most_blocks > 1)
                remote = empty->in_block(cluster.first_sharer() + (tells ? cluster.rank() ^ other : 0));
        }

        INLINE void release(int index) const {
            if constexpr (has_scales) empty[index].arrive();
            if constexpr (Cluster::most_blocks > 1) {
                if (tells) remote.after(index).arrive();
            } else if constexpr (!has_scales) {
                if (tells) empty[index].arrive();
            }
        }

    private:
        Barrier *empty;
        RemoteBarrier remote;
        bool tells;
    };

private:
    static constexpr bool are_resized = Columns::Side::narrows;
};
