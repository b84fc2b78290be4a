#include "tools/check/rows.h"

#include "tools/check/sweep.h"

#include <numeric>

namespace sylvite::oracle {

int64_t RowCall::extent(char axis) const {
    return std::array{rows, columns}.at(std::string_view("rc").find(axis));
}

void RowCall::resize(int64_t m, int64_t n, int64_t, Random &random) {
    std::tie(rows, columns) = along == Along::columns && random.coin() ? std::pair(n, m) : std::pair(m, n);
    layout = random.coin() ? Layout{.align = 1} : random_layout(random, 6);
    out_layout = random.one_in(4) ? random_layout(random, 6) : layout;
}

int32_t RowCall::dim() const {
    if (along == Along::everything) return SYLVITE_ALL_DIMS;
    return along == Along::rows ? -1 : 0;
}

std::vector<Line> RowCall::lines() const {
    if (along == Along::everything) return {{0, 0, 1, rows * columns}};
    std::vector<Line> all;
    for (int64_t i = 0; i < (along == Along::rows ? rows : columns); i++)
        all.push_back(along == Along::rows ? Line{i, i * columns, 1, columns} : Line{i, i, columns, rows});
    return all;
}

Values RowCall::draw_matrix(sylvite_type element, double limit, Data data, Random &random) const {
    const std::vector<Line> all = lines();
    const Values drawn = draw_lines(data, element, std::ssize(all), all.empty() ? 0 : all[0].count, limit, random);
    Values matrix(drawn.size());
    for (const Line &line : all)
        for (int64_t i = 0; i < line.count; i++) matrix[line.at(i)] = drawn[line.index * line.count + i];
    return matrix;
}

InputValues RowCall::draw_inputs(Data data, Random &random) const {
    return {{"x", draw_matrix(type, INFINITY, data, random)}};
}

/// Widths lie round those at which a row outgrows a vector, a warp, a block and a cluster. One that the variant keeps
/// refusing is halved, which ends near the most that it holds.
Case RowCall::edge_case(CaseFinder &finder, int turn) const {
    Random &random = finder.random;
    const auto draw_mode = [&](int) { return with_sizes(random_call(finder.pipeline, random), 33, 512, 0, random); };
    const AnyCall mode = finder.first_accepted(finder.variant, draw_mode).call;
    constexpr std::array<int64_t, 7> edges = {1024, 8, 32768, 128, 16384, 256, 65536};
    return finder.first_accepted(finder.variant, [&](int tries) {
        const int64_t edge = std::max<int64_t>(edges.at(turn % edges.size()) >> std::min(tries / 20, 16), 8);
        const int64_t width = edge + random.one_of<int64_t>({-7, -1, 0, 0, 1, 16, 133});
        const int64_t count = std::min(random.one_of<int64_t>({1, 3, 33, 129, 300, 2000}), 200000 / width);
        return with_sizes(mode, count, width, 0, random);
    });
}

Selection RowCall::keep_last_lines(int64_t count) {
    int64_t &all = along == Along::columns ? columns : rows;
    std::vector<int64_t> kept(std::min(count, all));
    std::iota(kept.begin(), kept.end(), all - std::ssize(kept));
    all = std::ssize(kept);
    return {{along == Along::columns ? 'c' : 'r', kept}};
}

Sample RowCall::shrink_to_last_lines(const LargeInputs &inputs, int64_t count) {
    const Selection selection = keep_last_lines(count);
    InputValues gathered = inputs.gather(selection);
    return {selection, reference(gathered).at("out")};
}

Sample RowCall::shrink_keeping_total(const LargeInputs &inputs, bool is_sum) {
    const Selection selection = keep_last_lines(sampled_lines);
    InputValues gathered = inputs.gather(selection);
    Values &x = gathered["x"];
    const auto [sum, amax] = inputs.sum_and_amax("x");
    const double rest = is_sum ? sum - std::accumulate(x.begin(), x.end(), 0.0) : amax;
    x.resize(++rows * columns);
    x.back() = rest;
    return {selection, reference(gathered).at("out")};
}

} // namespace sylvite::oracle
