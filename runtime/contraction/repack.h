// Puts an operand that a main loop can't address into aligned K-major rows of scratch memory.
#pragma once
#include "runtime/call.h"
#include "runtime/contraction/pieces.h"

namespace sylvite::runtime {

/// What one launch of the repacking kernel copies, or one of the packing kernel evaluates.
class RepackJobs {
public:
    explicit RepackJobs(abi::Role role) : role_(role) {}
    void add(const abi::RepackJob &job, int shared_bytes);
    void launch(Call &call, const abi::KernelTable &table, const void *arguments) const;

private:
    abi::Role role_;
    abi::RepackParams params_{};
    int count_ = 0, shared_bytes_ = 0;
};

/// One side of the product, as the kernel reads it: where it lies, or a copy of what each piece needs.
class OperandSource {
public:
    /// Its rows lie along the axis `rows`.
    OperandSource(const abi::ContractionRequest &request, const abi::ContractionTraits &traits, Piece::Axis rows,
                  bool is_repacked);

    /// For all its parts together: it has a matrix for each product that it has a part in.
    [[nodiscard]] const ScratchNeed &need() const { return need_; }
    void allocate(Call &call, const Piece &largest);
    /// Sets the operand's views for `piece`, adds the work that they need, and gives the piece that they hold.
    Piece describe(const Piece &piece, const Piece &all, abi::OperandParams &operand, RepackJobs &copies,
                   RepackJobs &formulas);

private:
    /// With the whole range of each of the operand's indices in the place of a batch dimension.
    [[nodiscard]] Piece own_piece(Piece piece) const;
    [[nodiscard]] abi::RepackJob job_for(int part, const Piece &piece) const;
    [[nodiscard]] long long term_stride() const;
    [[nodiscard]] int tile_k() const;

    std::span<const abi::Matrix> parts_;
    const abi::Reads &reads_;
    Piece::Axis rows_;
    long long k_;
    int element_bytes_, terms_, run_;
    ScratchNeed need_;
    long long scratch_ = 0;
    std::optional<Piece> copied_;
};

} // namespace sylvite::runtime
