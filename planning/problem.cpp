#include "planning/problem.h"

#include "abi/text.h"
#include "planning/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

namespace sylvite::planning {
namespace {

/// A streamed kernel counts in 32 bits, up to some steps past the end.
constexpr long long longest_streamed_k = (1LL << 31) - (1 << 14);

/// Whether `matrix` is a run of aligned, contiguous lines, `pitch` elements apart.
bool has_aligned_lines(const abi::Matrix &matrix, long long pitch, int bytes) {
    const auto is_aligned = [&](long long stride) {
        return stride >= 0 && stride * bytes % 16 == 0 && stride < 1LL << 36;
    };
    return matrix.data % 16 == 0 && pitch > 0 && is_aligned(pitch) &&
           std::ranges::all_of(matrix.batch_stride, is_aligned);
}

Layout normalise(abi::Matrix &matrix, long long outer, long long inner, const abi::ContractionRequest &request,
                 int bytes, const abi::Reads &reads = {}) {
    const auto padded = [](long long extent) { return divide_up(extent, 16) * 16; };
    for (int d = 0; d < abi::max_batch_dims; d++)
        if ((reads.index_extent[d] > 0 ? reads.index_extent[d] : request.batch[d]) == 1) matrix.batch_stride[d] = 0;
    if (reads.is_computed != 0) return Layout::computed;
    if (outer == 1) matrix.outer_stride = padded(inner);
    if (inner == 1) matrix.inner_stride = matrix.outer_stride == 1 ? padded(outer) : 1;
    if (matrix.inner_stride == 1 && has_aligned_lines(matrix, matrix.outer_stride, bytes)) return Layout::k_major;
    if (matrix.outer_stride == 1 && has_aligned_lines(matrix, matrix.inner_stride, bytes)) return Layout::transposed;
    return Layout::unaligned;
}

bool lies_in_lines(const abi::Matrix &matrix, const abi::Reads &reads, int bytes) {
    constexpr int longest_step_bytes = 128;
    return reads.is_computed != 0 && reads.line_length * bytes % longest_step_bytes == 0 &&
           has_aligned_lines(matrix, reads.line_stride, bytes) && has_aligned_lines(matrix, matrix.outer_stride, bytes);
}

const char *layout_name(Layout layout) {
    return std::array{"K-major", "transposed", "unaligned", "computed"}.at(static_cast<size_t>(layout));
}

} // namespace

double likely_groups(const Problem &problem, const abi::ContractionTraits &traits) {
    const auto groups = static_cast<double>(problem.groups);
    return traits.is_grouped ? groups * (1 - std::pow(1 - 1 / groups, static_cast<double>(problem.m))) : 1;
}

Problem normalise(abi::ContractionRequest &r, const abi::ContractionTraits &traits) {
    Problem problem{.m = r.m, .n = r.n, .k = r.k, .batches = r.batch[0] * r.batch[1] * r.batch[2]};
    if (traits.is_grouped) problem.groups = std::max(std::ranges::max(r.b_reads.index_extent), 1LL);
    problem.epilogue_cost = static_cast<int>(r.epilogue_cost);
    problem.conditions = r.conditions;
    problem.has_pointers = r.out.pointers != 0;
    problem.has_usual_formats = r.a_format == 0 && r.b_format == 0;
    if (traits.has_output)
        problem.out_is_aligned = r.scatter != 0 ? static_cast<abi::Store>(r.scatter - 1) == abi::Store::by_vector
                                                : normalise(r.out, r.m, r.n, r, traits.out_bytes) == Layout::k_major;
    problem.a_takes_runs = r.a_reads.takes_runs != 0;
    problem.b_takes_runs = r.b_reads.takes_runs != 0;
    problem.streams = problem.a_takes_runs && problem.b_takes_runs && r.k % std::max(traits.a_run, traits.b_run) == 0 &&
                      r.k <= longest_streamed_k;
    if (r.k == 0) return problem;

    if (traits.terms > 1) problem.k = traits.terms * divide_up(r.k, term_alignment) * term_alignment;
    problem.a_gathers = r.a_reads.gathered_vectors != 0;
    problem.b_gathers = r.b_reads.gathered_vectors != 0;
    problem.a = normalise(r.a, r.m, r.k, r, traits.a_bytes, r.a_reads);
    problem.b = normalise(r.b[0], r.n, r.k, r, traits.b_bytes, r.b_reads);
    // Batches that have the same operands differ only in their intervals of k.
    for (int d = 0; traits.bounds_k && d < abi::max_batch_dims; d++)
        if (r.a.batch_stride[d] == 0 && r.b[0].batch_stride[d] == 0) problem.sharers_of_k *= std::max(r.batch[d], 1LL);
    problem.a_in_lines = lies_in_lines(r.a, r.a_reads, traits.a_bytes);
    problem.b_in_lines = std::all_of(r.b, r.b + traits.products, [&](const abi::Matrix &part) {
        return lies_in_lines(part, r.b_reads, traits.b_bytes);
    });
    problem.a_runs_along_m = r.a.outer_stride == 1;
    problem.b_runs_along_n = r.b[0].outer_stride == 1;
    if (traits.products == 2) {
        const auto is_broadcast = [](long long stride) { return stride == 0; };
        if (normalise(r.b[1], r.n, r.k, r, traits.b_bytes, r.b_reads) != problem.b ||
            !std::ranges::equal(r.b[0].batch_stride, r.b[1].batch_stride, {}, is_broadcast, is_broadcast))
            std::tie(problem.b, problem.b_in_lines) = std::pair(std::max(problem.b, Layout::unaligned), false);
    }
    return problem;
}

std::string describe(const Problem &p) {
    return concat(p.batches > 1 ? concat(p.batches, " batches of ") : "", p.m, "x", p.n, "x", p.k, " (a ",
                  layout_name(p.a), ", b ", layout_name(p.b), ", output ", p.out_is_aligned ? "aligned" : "unaligned",
                  ")");
}

std::string tuning_word(const Problem &p) {
    const auto note = [](const char *name, Layout layout) {
        return layout == Layout::k_major ? "" : concat(",", name, "=", layout_name(layout));
    };
    return concat(p.m, "x", p.n, "x", p.k, p.batches > 1 ? concat(",batches=", p.batches) : "", note("a", p.a),
                  note("b", p.b), p.out_is_aligned ? "" : ",out=unaligned", p.has_usual_formats ? "" : ",formats=other",
                  p.has_pointers ? ",pointers" : "");
}

} // namespace sylvite::planning
