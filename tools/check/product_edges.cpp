// Sizes that lie under, at and over the edges of a product's tile.
#include "abi/text.h"
#include "tools/check/product.h"
#include "tools/check/sweep.h"

#include <bit>
#include <regex>

namespace sylvite::oracle {
namespace {

/// What a variant's name says of it.
struct Tile {
    int64_t m = 32, n = 32, k = 16, stages = 2, cluster_m = 1, cluster_n = 1, max_splits = 1, narrowest = 0, step = 0;
    bool cluster_shrinks = false, narrows_m = false;

    explicit Tile(const std::string &variant) {
        std::smatch found;
        const auto number = [&](int group) { return std::stoll(found[group]); };
        if (std::regex_search(variant, found, std::regex(R"((\d+)x(\d+)x(\d+)_)")))
            std::tie(m, n, k) = std::tuple(number(1), number(2), number(3));
        if (std::regex_search(variant, found, std::regex(R"(_s(\d+))"))) stages = number(1);
        if (std::regex_search(variant, found, std::regex(R"(_(c|upto)(\d+)x(\d+))")))
            std::tie(cluster_shrinks, cluster_m, cluster_n) = std::tuple(found[1] == "upto", number(2), number(3));
        if (std::regex_search(variant, found, std::regex(R"(_split(\d+))"))) max_splits = number(1);
        if (std::regex_search(variant, found, std::regex(R"(_([mn])(\d+)by(\d+))")))
            std::tie(narrows_m, narrowest, step) = std::tuple(found[1] == "m", number(2), number(3));
    }

    int64_t &width() { return narrows_m ? m : n; }
};

std::string random_split(const std::string &variant, const Tile &tile, Random &random) {
    if (tile.max_splits == 1) return "";
    const bool is_hopper = variant.starts_with("sm_90");
    const int64_t most_in_cluster = is_hopper ? std::min(8 / (tile.cluster_m * tile.cluster_n), tile.max_splits) : 1;
    const int64_t in_cluster = std::min(random.one_of<int64_t>({1, 2, 3, 4, 8}), most_in_cluster);
    const bool stays_in_cluster = is_hopper && (tile.narrows_m || variant.find("_swap") == std::string::npos);
    const int64_t across = stays_in_cluster ? 1 : random.one_of<int64_t>({1, 1, 2, 3, 11});
    return concat("/", in_cluster, "x", std::min(across, tile.max_splits / in_cluster));
}

/// Shrinks `tile` to what one launch uses, and gives the name that forces that.
std::string random_plan(const std::string &variant, Tile &tile, bool narrows, Random &random) {
    if (tile.cluster_shrinks)
        for (int64_t *side : {&tile.cluster_m, &tile.cluster_n})
            *side >>= random.below(std::bit_width(static_cast<uint64_t>(*side)));
    std::string name = variant + random_split(variant, tile, random);
    if (tile.narrowest > 0) {
        const int64_t widest = tile.width();
        if (narrows) tile.width() -= tile.step * (1 + random.below((widest - tile.narrowest) / tile.step));
        // A transposed operand takes only these widths.
        if (random.one_in(4)) tile.width() = std::min((tile.width() + 63) / 64 * 64, widest);
        name += concat("/w", tile.width());
    }
    return tile.cluster_shrinks ? concat(name, "/c", tile.cluster_m, "x", tile.cluster_n) : name;
}

bool scales_by_blocks(const Product &p) {
    return std::max(p.scale_a, p.scale_b) >= Scale::block_1x128;
}

} // namespace

Case Product::edge_case(CaseFinder &finder, int turn) const {
    Random &random = finder.random;
    const std::string &variant = finder.variant;
    const Tile whole(variant);
    Tile tile = whole;
    const std::string forced = random_plan(variant, tile, turn % 3 != 2, random);
    const AnyCall mode = finder.first_accepted(forced, [&](int) { return random_call(finder.pipeline, random); }).call;
    const bool is_narrowed = tile.n < whole.n || tile.m < whole.m;
    if (mode.as<Product>()->is_gated()) tile.n /= 2;
    const auto around = [&](int64_t edge, int step) {
        const std::array<int64_t, 7> sizes = {2 * edge + 1, edge, edge - 1, 1, edge + 1, 2 * edge, edge + 16};
        return sizes.at(step % sizes.size());
    };
    int64_t rows = around(tile.m, turn), columns = around(tile.n, turn + turn / 7),
            depth = around(tile.k, turn + 2 * (turn / 7));
    if (turn % 4 == 0) depth += tile.k * (tile.stages + 1); // Round the ring of stages.
    if (turn == 9) depth = 0;
    if (is_narrowed && depth == 1) depth = 2; // One column may count as transposed, which never narrows.
    // More than two tiles for every block of a persistent kernel, with few elements.
    if (turn == 5 && variant != "cpu") std::tie(rows, columns, depth) = std::tuple(3, tile.n * 290 + 8, tile.k + 16);
    if (scales_by_blocks(*mode.as<Product>())) { // Smaller sizes would make these scales those of another pipeline.
        while (depth <= 128) depth += 128;
        columns = std::max<int64_t>(columns, 2);
    }
    // A streamed kernel takes whole runs of k, so its edges lie a run apart.
    if (constexpr int64_t run = 32; variant.find("_streamed") != std::string::npos)
        depth = (depth % run == run - 1 ? depth : depth + run - 1) / run * run;
    return finder.first_accepted(forced, [&](int) { return with_sizes(mode, rows, columns, depth, random); });
}

} // namespace sylvite::oracle
