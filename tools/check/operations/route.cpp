#include "abi/text.h"
#include "tools/check/folds.h"
#include "tools/check/sweep.h"

#include <numeric>

namespace sylvite::oracle {
namespace {

/// Its axes are t for the tokens, e for the experts, and j for those that are chosen.
struct Route : Call {
    sylvite_type type = SYLVITE_BF16;
    int64_t tokens = 3, experts = 8, chosen = 2;
    RouteSettings settings;
    Layout logits_layout, ids_layout, weights_layout;

    [[nodiscard]] std::string name() const override {
        return concat("route", settings.sigmoid ? " sigmoid" : "", settings.renormalize ? " renormalized" : "");
    }
    void draw_extras(Random &random) override { settings = {random.coin(), random.coin()}; }

    [[nodiscard]] int64_t extent(char axis) const override {
        return std::array{tokens, experts, chosen}.at(std::string_view("tej").find(axis));
    }

    void resize(int64_t m, int64_t n, int64_t k, Random &random) override {
        std::tie(tokens, experts) = std::pair(m, std::min<int64_t>(n, 1024));
        chosen = std::min(k, experts);
        for (Layout *layout : {&logits_layout, &ids_layout, &weights_layout}) *layout = random_layout(random, 4);
    }

    [[nodiscard]] Case edge_case(CaseFinder &finder, int turn) const override {
        Random &random = finder.random;
        constexpr std::array<int64_t, 7> sizes = {128, 1, 33, 1024, 8, 60, 257};
        return finder.first_accepted(finder.variant, [&](int) {
            return with_sizes(random_call(finder.pipeline, random), 1 + random.below(40), sizes.at(turn % sizes.size()),
                              random.one_of({1, 2, 8, 8, 33, 1024}), random);
        });
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor logits = t.add("logits", Role::input, type, "te", logits_layout),
                     ids = t.add("ids", Role::output, SYLVITE_I32, "tj", ids_layout),
                     weights = t.add("out", Role::output, SYLVITE_F32, "tj", weights_layout);
        return [=, own = settings](const Options &options) { route(logits, ids, weights, own, options); };
    }

    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        return {{"logits", draw_lines(data, type, tokens, experts, 0x1p60, random)}};
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        Expected ids, weights;
        for (int64_t token = 0; token < tokens && chosen > 0; token++) {
            const double *row = &in["logits"][token * experts];
            std::vector<int64_t> order(experts);
            std::iota(order.begin(), order.end(), 0);
            std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
                return row[a] > row[b] || (std::isnan(row[a]) && !std::isnan(row[b]));
            });
            // In logarithms, since a sigmoid may be too small even for float64.
            Values logs;
            for (const int64_t expert : order) {
                const double x = row[expert];
                logs.push_back(settings.sigmoid ? (x > 0 ? 0 : x) - std::log1p(std::exp(-std::abs(x))) : x);
            }
            const bool divides = settings.renormalize || !settings.sigmoid;
            const double shift = divides ? logs[0] : 0;
            double total = divides ? 0 : 1;
            for (int64_t j = 0; divides && j < (settings.renormalize ? chosen : experts); j++)
                total += std::exp(logs[j] - shift);
            for (int64_t j = 0; j < chosen; j++) {
                const double exponent = logs[j] - shift, weight = std::exp(exponent) / total;
                ids.values.push_back(static_cast<double>(order[j]));
                weights.values.push_back(weight);
                const double roundings = 32 + static_cast<double>(experts) + 3 * std::min(-exponent, 200.0);
                weights.slack.push_back(weight * roundings * rounding + 2 * FLT_MIN);
            }
        }
        return {{"ids", ids}, {"out", weights}};
    }
};

} // namespace

void describe_route(Catalog &catalog) {
    catalog.add_calls(Combinations<Route>().with(&Route::type, floats));
}

} // namespace sylvite::oracle
