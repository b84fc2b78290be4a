#include "runtime/contraction/problem.h"

#include "abi/text.h"

#include <algorithm>

namespace sylvite::runtime {
namespace {

/// Whether `matrix` is a run of aligned, contiguous lines, `pitch` elements apart.
bool has_aligned_lines(const abi::Matrix &matrix, long long pitch, int bytes) {
    const auto is_aligned = [&](long long stride) {
        return stride >= 0 && stride * bytes % 16 == 0 && stride < 1LL << 36;
    };
    return matrix.data % 16 == 0 && pitch > 0 && is_aligned(pitch) &&
           std::ranges::all_of(matrix.batch_stride, is_aligned);
}

Layout normalise(abi::Matrix &matrix, long long outer, long long inner, const abi::ContractionRequest &request,
                 int bytes) {
    const auto padded = [](long long extent) { return divide_up(extent, 16) * 16; };
    for (int d = 0; d < abi::max_batch_dims; d++)
        if (request.batch[d] == 1) matrix.batch_stride[d] = 0;
    if (outer == 1) matrix.outer_stride = padded(inner);
    if (inner == 1) matrix.inner_stride = matrix.outer_stride == 1 ? padded(outer) : 1;
    if (matrix.inner_stride == 1 && has_aligned_lines(matrix, matrix.outer_stride, bytes)) return Layout::k_major;
    if (matrix.outer_stride == 1 && has_aligned_lines(matrix, matrix.inner_stride, bytes)) return Layout::transposed;
    return Layout::unaligned;
}

const char *layout_name(Layout layout) {
    return layout == Layout::k_major ? "K-major" : layout == Layout::transposed ? "transposed" : "unaligned";
}

} // namespace

Problem normalise(abi::ContractionRequest &r, const abi::ContractionTraits &traits) {
    Problem problem{.m = r.m, .n = r.n, .k = r.k, .batches = r.batch[0] * r.batch[1] * r.batch[2]};
    problem.epilogue_cost = static_cast<int>(r.epilogue_cost);
    problem.conditions = r.conditions;
    problem.has_pointers = r.out.pointers != 0;
    problem.has_usual_formats = r.a_format == 0 && r.b_format == 0;
    problem.out_is_aligned = normalise(r.out, r.m, r.n, r, traits.out_bytes) == Layout::k_major;
    if (r.k == 0) return problem;

    problem.a = normalise(r.a, r.m, r.k, r, traits.a_bytes);
    problem.b = normalise(r.b[0], r.n, r.k, r, traits.b_bytes);
    if (traits.sums == 2) {
        const auto is_broadcast = [](long long stride) { return stride == 0; };
        if (normalise(r.b[1], r.n, r.k, r, traits.b_bytes) != problem.b ||
            !std::ranges::equal(r.b[0].batch_stride, r.b[1].batch_stride, {}, is_broadcast, is_broadcast))
            problem.b = Layout::unaligned;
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

std::string Plan::name() const {
    return concat(kernel->name, tiling().max_splits > 1 ? concat("/", cluster_splits, "x", global_splits) : "",
                  tiling().narrowest_n < tiling().tile_n ? concat("/w", width) : "");
}

StageRing::StageRing(const Problem &problem, const Plan &plan) {
    constexpr int line_bytes = 128, useful_bytes = 80 * 1024;
    const abi::ContractionTiling &t = plan.tiling();
    const bool rows_shrink = t.cluster_n == 1 && (problem.a != Layout::transposed || plan.repacks_a(problem));
    row_bytes = line_bytes *
                static_cast<int>(std::min<long long>(t.tile_m, rows_shrink ? divide_up(problem.m, 8) * 8 : t.tile_m));
    pitch = row_bytes + line_bytes * plan.width;
    // The last stage's instructions still read a whole tile of rows.
    const int room = t.stages * line_bytes * (t.tile_m + t.tile_n) - std::max(line_bytes * t.tile_m - pitch, 0);
    // With more of b in flight, some blocks get ahead of the others, and the last end later.
    const int enough = std::max(useful_bytes * t.cluster_m / (line_bytes * plan.width), std::max(8, t.stages / 2 + 1));
    count = t.narrowest_n < t.tile_n ? std::min({room / pitch, t.most_stages, enough}) : t.stages;
}

Coverage::Coverage(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan)
    : clusters_m(divide_up(divide_up(problem.m, plan.tiling().tile_m), plan.tiling().cluster_m)),
      clusters_n(divide_up(divide_up(problem.n, plan.width / traits.sums), plan.tiling().cluster_n)),
      cluster_tiles(clusters_m * clusters_n * problem.batches),
      steps_per_split(
          divide_up(divide_up(divide_up(problem.k, plan.tiling().tile_k), plan.cluster_splits), plan.global_splits)) {}

} // namespace sylvite::runtime
