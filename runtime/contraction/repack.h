// Copies an operand that a main loop can't address into aligned K-major rows of scratch memory.
#pragma once
#include "runtime/call.h"
#include "runtime/contraction/pieces.h"

namespace sylvite::runtime {

/// What one launch of the repacking kernel copies.
class RepackJobs {
public:
    void add(const abi::RepackJob &job) { params_.jobs[count_++] = job; }
    void launch(Call &call, const abi::KernelTable &table) const;

private:
    abi::RepackParams params_{};
    int count_ = 0;
};

/// One side of the product, as the kernel reads it: where it lies, or a copy of what each piece needs.
class OperandSource {
public:
    /// `parts` are its matrices, one for each product that it has a part in. Their rows lie along the axis `rows`.
    OperandSource(std::span<const abi::Matrix> parts, Piece::Axis rows, long long k, int element_bytes,
                  bool is_repacked);

    /// For all the parts together.
    [[nodiscard]] const ScratchNeed &need() const { return need_; }
    void allocate(Call &call, const Piece &largest);
    /// Sets the operand's views for `piece`, adds the copies that they need, and gives the piece that they hold.
    Piece describe(const Piece &piece, const Piece &all, abi::OperandParams &operand, RepackJobs &jobs);

private:
    [[nodiscard]] abi::RepackJob job_for(const abi::Matrix &from, const Piece &piece) const;

    std::span<const abi::Matrix> parts_;
    Piece::Axis rows_;
    long long k_;
    int element_bytes_;
    ScratchNeed need_;
    long long scratch_ = 0;
    std::optional<Piece> copied_;
};

} // namespace sylvite::runtime
