// Describes a contraction's matrices to TMA, in the boxes that device/tile/tma_loader.cuh expects.
#pragma once
#include "runtime/contraction/pieces.h"

#include <sylvite/runtime.h>

#include <optional>

namespace sylvite::runtime {

/// How an operand's k lies, in elements, for a kernel whose maps have a dimension for that.
struct LinesOfK {
    long long length, stride = 16;
};

/// The part of the problem that each matrix in a kernel's parameters holds.
struct HeldPieces {
    const Piece &a, &b, &out;
    std::optional<LinesOfK> a_lines = std::nullopt, b_lines = std::nullopt;
};

/// Also sets the operands' boxes.
abi::MapSetOf<abi::MapFields> describe_maps(abi::ContractionParams &params, const HeldPieces &held,
                                            const abi::ContractionTraits &traits, const planning::Plan &plan);

/// Builds them on the host, into the kernel's parameters.
void encode_maps(const abi::MapSetOf<abi::MapFields> &fields, const sylvite_device &device,
                 abi::ContractionParams &params);

} // namespace sylvite::runtime
