// Cuts a contraction into pieces that are launched in turn, so that its scratch memory is bounded.
#pragma once
#include "planning/plan.h"

#include <array>

namespace sylvite::runtime {

using planning::divide_up;

/// A box of the output.
struct Piece {
    enum Axis : size_t { m, n, batch, axes = batch + abi::max_batch_dims };
    std::array<long long, axes> first{}, extent{};

    static Piece whole(const abi::ContractionRequest &request);
    [[nodiscard]] long long batches() const { return extent[batch] * extent[batch + 1] * extent[batch + 2]; }
    /// Moves to the next piece of `all` that has the extents of `largest`, or less at the edges. False after the last.
    /// `fastest` is m or n.
    bool advance(const Piece &largest, const Piece &all, Axis fastest);
};

/// Scratch memory that grows in proportion to a piece's extent along some axes.
struct ScratchNeed {
    long long unit_bytes = 0;
    std::array<bool, Piece::axes> grows_along{};

    /// A float, since a whole problem's may pass 2^63.
    [[nodiscard]] double bytes_for(const Piece &piece) const;
    /// Whether it holds the same for both pieces.
    [[nodiscard]] bool is_shared_by(const Piece &a, const Piece &b) const;
};

/// The first piece, cut until each need is within `most_bytes`, or until it is `least_m` by `least_n`. Where m or n is
/// cut, its extent is a multiple of that least one.
Piece first_piece(const Piece &all, std::initializer_list<ScratchNeed> needs, long long least_m, long long least_n,
                  long long most_bytes);

} // namespace sylvite::runtime
