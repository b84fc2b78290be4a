// The chains of tests/pipelines/chains.cpp, against float64.
#include "abi/pipeline.h"
#include "chain_documents.h"
#include "chain_normalised.h"
#include "chain_sigmoid.h"
#include "chain_turned.h"
#include "chain_where.h"
#include "tests/runtime/support.h"

#include <numbers>
#include <numeric>
#include <set>

namespace sylvite::oracle {
namespace {

struct ChainSizes {
    int64_t heads, kv_heads, queries, keys, size, value_size;
};

/// One row of a chain: its scores become its weights.
struct ChainRow {
    int64_t i, head;
    const Values &marks;
    Values scores;
    double extra = 0;

    /// Gives the largest logit, and the sum of the exponentials less that.
    std::pair<double, double> softmax(const std::function<double(int64_t)> &logit_of) {
        for (int64_t j = 0; j < std::ssize(scores); j++) scores[j] = logit_of(j);
        const double peak = std::ranges::max(scores);
        for (double &score : scores) score = peak == -INFINITY ? 0 : std::exp(score - peak);
        const double total = std::reduce(scores.begin(), scores.end());
        for (double &score : scores) score = total > 0 ? score / total : 0;
        return {peak, total};
    }
};

struct Spelling {
    const sylvite_pipeline *pipeline;
    std::function<void(ChainRow &)> weigh;
    double weight_error = 0x1p-8;
    bool is_turned = false, adds_column = false;
};

struct ChainCall {
    ChainSizes s;
    sylvite_memory memory;
    Array q, k, v, marks;
    Expected out, extra;

    ChainCall(const Spelling &spelling, const ChainSizes &sizes, sylvite_memory memory, const Layout &layout)
        : s(sizes), memory(memory), q(integers(SYLVITE_BF16, {s.heads, s.queries, s.size}, memory, -3, 3, layout)),
          k(integers(SYLVITE_BF16, {s.kv_heads, s.keys, s.size}, memory, -2, 2, layout)),
          v(integers(SYLVITE_BF16, {s.kv_heads, s.keys, s.value_size}, memory, -9, 9, layout)),
          marks(SYLVITE_I32, {std::max(s.queries, s.keys)}, memory) {
        marks.fill([](int64_t i) { return i < 300 ? i % 99 : i * 7 / 4 % 500; });
        const Values queries = q.values(), keys = k.values(), values = v.values(), mark_values = marks.values();
        for (int64_t flat = 0; flat < s.heads * s.queries; flat++) {
            ChainRow row{flat % s.queries, flat / s.queries, mark_values, Values(s.keys)};
            const int64_t first_key = row.head * s.kv_heads / s.heads * s.keys,
                          turn = spelling.is_turned ? s.size / 2 : 0;
            for (int64_t j = 0; j < s.keys; j++)
                for (int64_t d = 0; d < s.size; d++)
                    row.scores[j] += queries[flat * s.size + (d + turn) % s.size] * keys[(first_key + j) * s.size + d];
            spelling.weigh(row);
            extra.values.push_back(row.extra);
            extra.slack.push_back(1e-4 * (1 + std::abs(row.extra)));
            for (int64_t c = 0; c < s.value_size; c++) {
                double sum = spelling.adds_column ? static_cast<double>(c) : 0, size = 1;
                for (int64_t j = 0; j < s.keys; j++) {
                    const double term = row.scores[j] * values[(first_key + j) * s.value_size + c];
                    sum += term;
                    size += std::abs(term);
                }
                out.values.push_back(sum);
                out.slack.push_back(size * spelling.weight_error);
            }
        }
    }

    /// Gives false if the variant can't take these sizes or this layout.
    bool check(const sylvite_pipeline *pipeline, const std::string &variant) {
        Array result(SYLVITE_F32, {s.heads, s.queries, s.value_size}, memory),
            second(SYLVITE_F32, {s.heads, s.queries}, memory);
        const std::array<const void *, 6> arguments = {&q.tensor(),     &k.tensor(),      &v.tensor(),
                                                       &marks.tensor(), &result.tensor(), &second.tensor()};
        const Options options = variant.empty() ? Options() : forcing(variant);
        if (sylvite_run_pipeline(pipeline, arguments.data(), &options) != SYLVITE_OK) {
            CHECK_THAT(sylvite_last_error(), ContainsSubstring("can't take sizes"));
            return false;
        }
        CHECK(result.mismatch(out.values, out.slack).empty());
        CHECK(second.mismatch(extra.values, extra.slack).empty());
        return true;
    }
};

void check_spelling(const Spelling &spelling, sylvite_memory memory, const std::vector<ChainSizes> &more = {}) {
    std::vector<ChainSizes> all = {{1, 1, 1, 1, 64, 64}, {6, 2, 43, 129, 64, 64}, {3, 2, 65, 63, 64, 64}};
    if (memory == SYLVITE_DEVICE) all.push_back({2, 1, 420, 450, 64, 64});
    all.insert(all.end(), more.begin(), more.end());
    std::set<std::string> ran;
    const std::vector<std::string> variants = variants_for(spelling.pipeline, memory);
    for (size_t index = 0; index < all.size(); index++) {
        const Layout layout = index == 2 ? Layout{.transposed = true, .offset = 1} : Layout{};
        ChainCall call(spelling, all[index], memory, layout);
        CAPTURE(index);
        CHECK(call.check(spelling.pipeline, ""));
        for (const std::string &variant : memory == SYLVITE_DEVICE ? variants : std::vector<std::string>())
            for (const char *blocks : {"/3x1", "/5x2"}) {
                CAPTURE(variant, blocks);
                if (call.check(spelling.pipeline, variant + blocks)) ran.insert(variant);
            }
    }
    CHECK(ran.size() == (memory == SYLVITE_DEVICE ? variants.size() : 0));
}

TEST_ON_BOTH(normalised_chain, "a chain keeps FP32 weights, at any size") {
    const auto weigh = [](ChainRow &row) {
        row.extra = std::ranges::max(row.scores) - std::ranges::min(row.scores);
        row.softmax([&](int64_t j) { return row.scores[j] / 8; });
    };
    check_spelling({chain_normalised_pipeline(), weigh, 2e-5}, memory,
                   {{2, 2, 33, 70, 150, 131}, {2, 1, 5, 300, 20, 9}});
}

TEST_ON_BOTH(chain_under_where, "a chain takes where(), a bound in memory, and a bias") {
    const auto weigh = [](ChainRow &row) {
        const auto logit_of = [&](int64_t j) {
            const double logit = row.scores[j] / 8 + 0.01 * static_cast<double>((row.head + 1) * (j - row.i));
            return static_cast<double>(j) < std::max(row.marks[row.i], 3.0) ? logit * std::numbers::ln2 : -INFINITY;
        };
        row.extra = row.softmax(logit_of).first / std::numbers::ln2;
    };
    check_spelling({chain_where_pipeline(), weigh}, memory, {{4, 1, 9, 200, 40, 24}});
}

TEST_ON_BOTH(chain_of_documents, "an autoscheduled chain takes a mask that is no interval") {
    const auto weigh = [](ChainRow &row) {
        const auto document = [&](int64_t token) { return std::floor(row.marks[token] / 100); };
        row.extra = row.softmax([&](int64_t j) {
                           return j < row.i && document(j) == document(row.i) ? row.scores[j] / 8 : -INFINITY;
                       })
                        .second;
    };
    check_spelling({chain_documents_pipeline(), weigh}, memory);
}

TEST_ON_BOTH(sigmoid_chain, "a chain needs no maximum") {
    const auto weigh = [](ChainRow &row) {
        for (int64_t j = 0; j < std::ssize(row.scores); j++)
            row.extra += row.scores[j] =
                std::abs(row.i - j) < 70 ? std::fmod(row.marks[j], 3) / (1 + std::exp(-row.scores[j] / 8)) : 0;
    };
    check_spelling({.pipeline = chain_sigmoid_pipeline(), .weigh = weigh, .adds_column = true}, memory,
                   {{4, 1, 9, 200, 40, 24}});
}

TEST_ON_BOTH(turned_chain, "a chain takes computed operands") {
    const auto weigh = [](ChainRow &row) {
        const auto [peak, total] =
            row.softmax([&](int64_t j) { return row.scores[j] * (std::fmod(row.marks[j], 2) + 1) / 16; });
        row.extra = peak + std::log(total);
    };
    check_spelling({.pipeline = chain_turned_pipeline(), .weigh = weigh, .is_turned = true}, memory,
                   {{2, 2, 33, 70, 150, 131}});
}

} // namespace
} // namespace sylvite::oracle
