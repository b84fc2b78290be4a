// The one statement of which row schedules are legal, and of all that follows from one.
#pragma once
#include "abi/kernel_table.h"
#include "backend/routes/directives.h"
#include "backend/routes/rows/match.h"

namespace sylvite::backend {

/// What the kernel reads and writes by vectors, whatever its schedule.
struct RowStreams {
    std::vector<Expr> lines; // The loads that vary by row, and then the stores.
    Expr first;              // The access whose strides and alignment steer the launch.
    Expr alignment;          // The strongest abi::Alignment that holds, in host code.
    Expr is_dense;           // Whether each of `lines` has its rows end to end, in host code.
    bool may_peel = false;
    bool has_gaps = false; // A pointwise kernel's columns lie along an outer dimension, at one place of the innermost.
    abi::RowTraits traits;
};

RowStreams analyse_streams(const RowChain &chain);

/// The condition on scalar inputs under which the kernel uses `part`.
Expr is_needed(const RowChain &chain, const Expr &part);

/// Whether every call makes all the loads in `e`, whatever its scalar inputs.
bool is_always_loaded(const RowChain &chain, const Expr &e);

/// Whether `e` waits for any of the chain's reductions.
bool uses_totals(const RowChain &chain, const Expr &e);

/// The positive constant that `e` divides the column by, or 0 if it is no such quotient.
int64_t column_divisor(const Expr &e);

/// Whether neighbouring rows read the same line, as they do a weight.
bool is_shared(const RowChain &chain, const Expr &line);

/// Whether a pointwise kernel's load `e` has its rows innermost. It is gathered, so that the lines can still be
/// aligned.
bool is_transposed(const RowChain &chain, const Expr &e);

/// Whether `e` is a load that varies with `along`, whose elements vectors can hold, and that waits for no total.
bool is_load_along(const RowChain &chain, const Expr &e, const std::string &along);

/// Whether `e` is a load that vectors can take, which lies along the variable `along`.
bool is_line(const RowChain &chain, const Expr &e, const std::string &along);

/// The loads that lie along the columns.
std::vector<Expr> lines_read(const RowChain &chain);

/// Refuses an illegal directive, saying what to change.
abi::RowLayout derive_layout(const RowDirective &directive, const RowChain &chain, const RowStreams &streams,
                             abi::Architecture architecture);

/// Such as "block_v4".
std::string layout_name(const abi::RowLayout &layout);

} // namespace sylvite::backend
