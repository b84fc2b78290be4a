// Finds the contraction in an algorithm, however it is spelled.
#pragma once
#include "abi/contraction_params.h"
#include "backend/algorithm/algorithm.h"
#include "backend/algorithm/buffers.h"

namespace sylvite::backend {

/// The variables of a matched contraction. Each counts from 0.
namespace axis {
inline const std::string m = "contraction.m", n = "contraction.n", k = "contraction.k";
inline const std::string k_block = "contraction.k_block";
std::string batch(size_t dimension);
std::string sum(size_t index);
} // namespace axis

/// A scale that varies along k may change this often.
constexpr int scale_block_k = 128;

struct Operand {
    std::vector<std::string> formats; // "bf16", "f16", or one or both of "e4m3" and "e5m2".
    Expr format_index = 0;            // Which of them, at run time.
    std::vector<LinearAccess> parts;  // One for each sum that has its own.
    std::vector<Expr> scales;         // Of m or n, and k_block. One for each part, or none.
    int scale_span = 0;               // The scales are equal within aligned runs of this many rows.

    [[nodiscard]] int bytes() const { return formats[0].starts_with('e') ? 1 : 2; }
};

/// A second output: the largest `term` over all of the first one's coordinates.
struct OverallMaximum {
    Function output;
    Expr term, initial;
    Expr address;     // 0 if the output is empty.
    Expr well_formed; // Its RDom covers the first output exactly, and it has at most one element.
};

struct Contraction {
    Function output;
    Names inlined; // The reductions that the kernel computes.
    Expr m, n, k;
    std::vector<Expr> batch;
    Operand a, b; // Along m and along n.
    LinearAccess out;
    Expr value; // Of the output, from axis::sum().
    std::optional<OverallMaximum> maximum;

    [[nodiscard]] size_t products() const { return b.parts.size(); }
    [[nodiscard]] Names output_axes() const;
};

/// The stored Func that a kernel for `sum` would write.
Function contraction_output(Algorithm &algorithm, const Function &sum);

Contraction match_contraction(Algorithm &algorithm, const Function &output);

} // namespace sylvite::backend
