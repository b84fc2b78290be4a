// A contraction as the choice of a variant sees it: sizes and layouts, but no addresses.
#pragma once
#include "abi/kernel_table.h"
#include "abi/requests.h"

#include <string>

namespace sylvite::planning {

/// Main loops read rows that are contiguous along one dimension, and start at multiples of 16 bytes.
enum class Layout : int { k_major, transposed, unaligned, computed };

/// The terms of a wide operand lie along k, each padded to a multiple of this.
constexpr int term_alignment = 64;

struct Problem {
    long long m = 0, n = 0, k = 0, batches = 0; // k counts every term.
    long long groups = 8;                       // How many matrices of b there are, if rows choose among them.
    long long sharers_of_k = 1;                 // Batches that are taken to have a part of it each.
    Layout a = Layout::k_major, b = Layout::k_major;
    bool a_runs_along_m = false, b_runs_along_n = false; // Its rows are neighbours in memory, aligned or not.
    bool a_gathers = false, b_gathers = false;           // A gathering loader can read it where it lies.
    bool a_in_lines = false, b_in_lines = false;         // So can TMA, with a dimension for lines of whole steps.
    bool a_takes_runs = false, b_takes_runs = false;     // Its formula can load by vectors.
    bool streams = false;                                // A streamed kernel can read both.
    bool out_is_aligned = true;
    bool has_usual_formats = true; // Each operand is in the first of the formats that the algorithm allows.
    bool has_pointers = false;     // Its batches are given by arrays of them.
    bool batch_invariant = false;
    int epilogue_cost = 0;
    long long conditions = 1;

    bool operator==(const Problem &) const = default;
};

/// How many of b's matrices are read, if each row chooses one at random.
double likely_groups(const Problem &problem, const abi::ContractionTraits &traits);

/// Gives dimensions of one element the strides that suit the kernels, and describes the result.
Problem normalise(abi::ContractionRequest &request, const abi::ContractionTraits &traits);

std::string describe(const Problem &problem);
/// As one word of a tuning table.
std::string tuning_word(const Problem &problem);

} // namespace sylvite::planning
