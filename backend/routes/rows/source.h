// The CUDA source of one row kernel.
#pragma once
#include "backend/printing/arguments.h"
#include "backend/routes/rows/layout.h"

namespace sylvite::backend {

struct RowAlgorithm {
    std::string text;   // The `Algorithm` struct that the walks in device/rows/ call.
    int held_words = 0; // The most registers that its vectors take at once.
};

RowAlgorithm print_row_algorithm(Algorithm &algorithm, const RowChain &chain, const RowStreams &streams,
                                 const abi::RowLayout &layout, Arguments &arguments);

std::string row_source(const RowChain &chain, const abi::RowTraits &traits, const abi::KernelRecord &kernel,
                       bool saves_registers, const Arguments &arguments, const std::string &algorithm);

} // namespace sylvite::backend
