// What Halide's host code asks the runtime to launch. The back end fills these with Exprs, one 64-bit word each.
#pragma once
#include "abi/chain_params.h"
#include "abi/row_params.h"

namespace sylvite::abi {

/// How an operand may be read, besides as a matrix.
template <class Word>
struct ReadsOf {
    Word is_computed;      // It is no strided matrix.
    Word gathered_vectors; // How many 16-byte vectors lie together along k: 0, 1, 2, 4 or 8.
    Word takes_runs;       // Its formula may be evaluated from vector loads.
    Word lanes_cross_rows; // Its rows are neighbours in memory.
    /// If the stride is not 0, the operand is a matrix but that k goes in contiguous lines, which lie that far apart.
    Word line_length, line_stride;
    /// If not 0, that batch coordinate of the operand is an index with this many values, and not the output's.
    Word index_extent[max_batch_dims];
};
using Reads = ReadsOf<long long>;

template <class Word>
struct ContractionRequestOf {
    Word m, n, k;
    Word batch[max_batch_dims];
    MatrixOf<Word> a, b[max_products], out;
    Word a_format, b_format;
    Word conditions;    // Which of the schedule's `when` conditions hold. Bit 0 is always set.
    Word epilogue_cost; // About how many instructions an output takes.
    Word maximum, maximum_initial_bits;
    ReadsOf<Word> a_reads, b_reads;
    Word scatter; // If the output is no strided matrix, 1 more than the `Store` that it takes.
};
using ContractionRequest = ContractionRequestOf<long long>;

template <class Word>
struct RowRequestOf {
    Word columns;
    Word rows[max_row_dims];
    Word first_data, column_stride; // Of the first input that is read by vectors.
    Word row_stride[max_row_dims];
    Word alignment; // The strongest Alignment that holds.
    Word is_dense;  // Whether all that is read or written by vectors has its rows end to end.
    Word conditions;
};
using RowRequest = RowRequestOf<long long>;

/// An operand of a chain as TMA would see it: its size first, and then its rows.
template <class Word>
struct TensorOf {
    Word rank; // 0 if it is no strided tensor.
    Word address, extents[5], strides[5];
};

template <class Word>
struct ChainRequestOf {
    Word keys, size, value_size;
    Word extents[max_chain_dims];
    /// How many neighbouring coordinates read the same keys and values. 0 means that only the device can tell.
    Word sharers[max_chain_dims];
    Word most_groups; // Of those that the device finds. Only the estimates trust this.
    Word mask_varies[max_chain_dims], has_pointwise_mask;
    Word first_span, last_span; // How many keys those rows see, or at most.
    TensorOf<Word> queries, key_tensor, values;
    Word conditions;
};
using ChainRequest = ChainRequestOf<long long>;

template <class Word>
struct LoopRequestOf {
    Word blocks[3], threads[3];
    Word shared_bytes;
};
using LoopRequest = LoopRequestOf<long long>;

} // namespace sylvite::abi
