#include "tools/check/attention.h"

#include "abi/text.h"
#include "tools/check/folds.h"
#include "tools/check/sweep.h"

#include <cstring>

namespace sylvite::oracle {
namespace {

constexpr int64_t largest_head = 256;

/// Read from a name such as "sm_90a.chain_128x80_d256". Other variants have no edges of their own.
struct ChainTile {
    explicit ChainTile(const std::string &variant) : is_chain(variant.find("chain_") != std::string::npos) {
        if (!is_chain) return;
        const auto after = [&](const char *mark) {
            return std::stoll(variant.substr(variant.find(mark, variant.find("chain_")) + std::strlen(mark)));
        };
        std::tie(rows, keys, size) = std::tuple(after("chain_"), after("x"), after("_d"));
    }

    bool is_chain;
    int64_t rows = 16, keys = 32, size = largest_head;
};

/// Each value has the error that FP32 arithmetic may add to it.
struct Logit {
    double value, slack;
};

Logit logit_of(std::span<const double> query, const double *key, double scale, double softcap, double bias) {
    double score = 0, magnitudes = 0;
    for (size_t d = 0; d < query.size(); d++) {
        score += query[d] * key[d];
        magnitudes += std::abs(query[d] * key[d]);
    }
    // Tensor cores truncate their sums, once for every 16 terms.
    const double roundings = 16 + static_cast<double>(query.size()) / 4;
    Logit logit{score * scale, std::isfinite(score) ? roundings * rounding * magnitudes * std::abs(scale) : 0};
    if (softcap > 0) logit = {softcap * std::tanh(logit.value / softcap), logit.slack + 2 * approximation * softcap};
    logit.value += bias;
    return logit;
}

} // namespace

void AttentionCall::draw_extras(Random &random) {
    sink_type = random.one_of<sylvite_type>({0, 0, type, SYLVITE_F32});
    window = random.one_of<int64_t>({0, 0, 0, 0, 1, 7, 64, 129, INT64_MAX});
    scale = random.one_of<std::optional<float>>({std::nullopt, std::nullopt, 0.25F, -0.125F});
    softcap = random.one_of({0.0F, 0.0F, 0.0F, 2.0F, 30.0F});
    has_lse = !random.one_in(4);
}

void AttentionCall::take_all_extras() {
    std::tie(sink_type, window, softcap, has_lse) = std::tuple(SYLVITE_F32, 33, 30.0F, true);
}

int64_t AttentionCall::extent(char axis) const {
    return std::array{heads(), kv_heads, size, value_size}.at(std::string_view("hgde").find(axis));
}

void AttentionCall::resize(int64_t m, int64_t n, int64_t k, Random &random) {
    group = std::min(random.one_of<int64_t>({1, 1, 2, 4, 7}), std::max<int64_t>(m, 1));
    queries = (m + random.below(group)) / group;
    keys = n;
    size = std::min(8 * ((std::max<int64_t>(k, 1) + 7) / 8), largest_head);
    value_size = random.one_in(3) ? 8 * (1 + random.below((size + 63) / 64 * 8)) : size;
    // The reference's time goes with this product.
    constexpr int64_t most_work = int64_t{1} << 23;
    const int64_t copies = most_work / std::max<int64_t>(std::max<int64_t>(m, 32) * n * (size + value_size), 1);
    kv_heads = 1 + random.below(std::clamp<int64_t>(copies, 1, 3));
    batch = 1 + random.below(std::clamp<int64_t>(copies / kv_heads, 1, 4));
    for (Layout *layout : {&q_layout, &k_layout, &v_layout})
        *layout = random.coin() ? Layout{} : random_layout(random, 4);
    out_layout = random_layout(random, 8);
    side_layout = random.coin() ? Layout{.align = 1} : random_layout(random, 4);
}

Case AttentionCall::edge_case(CaseFinder &finder, int turn) const {
    Random &random = finder.random;
    const ChainTile tile(finder.variant);
    // A few blocks take many tiles each, or cut them at odd steps.
    constexpr std::array plans = {"", "/5x2", "/1x1", "/132x2", "/3x1", "/2x2"};
    const std::string plan = tile.is_chain ? plans.at(turn % plans.size()) : "";
    const std::array<int64_t, 7> rows = {tile.rows + 1, tile.rows - 1, 2 * tile.rows + 1, 7, tile.rows, 1, 33};
    const std::array<int64_t, 5> lengths = {tile.keys + 1, 3 * tile.keys, 2 * tile.keys - 1, 7 * tile.keys + 1,
                                            tile.keys};
    return finder.first_accepted(finder.variant + plan, [&](int) {
        const int64_t head = random.one_of({tile.size, tile.size, tile.size - 8, tile.size / 2 + 8, int64_t{8}});
        const int64_t length = random.one_in(12) ? 1 + random.below(tile.keys) : lengths.at(turn % lengths.size());
        return with_sizes(random_call(finder.pipeline, random), rows.at(turn % rows.size()), length, head, random);
    });
}

std::string AttentionCall::settings_name() const {
    return concat(window > 0 ? concat(" window ", window) : "", scale ? concat(" scale ", *scale) : "",
                  softcap > 0 ? concat(" softcap ", softcap) : "");
}

void AttentionCall::bind_settings(Binder &t, const std::string &rows, AttentionSettings &settings) const {
    settings = {t.add_if(has_lse, "lse", Role::output, SYLVITE_F32, rows, side_layout),
                t.add_if(sink_type != 0, "sinks", Role::input, sink_type, "h", side_layout), scale, window, softcap};
}

InputValues AttentionCall::draw_operands(int64_t rows, int64_t lines, int64_t length, sylvite_type stored, Data data,
                                         Random &random) const {
    Values q(rows * size), k(lines * length * size), v(lines * length * value_size), sinks(heads());
    for (Values *each : {&q, &k, &v, &sinks})
        for (double &value : *each) value = 1.25 * random.bell();
    if (data != Data::ordinary) {
        constexpr double largest_key = 4096; // Past this, FP32 would leave the weights too vague to check.
        const Values firsts = draw_lines(data, stored, lines, length, largest_key, random);
        for (int64_t i = 0; i < lines * length; i++) k[i * size] = firsts[i];
        for (int64_t i = 0; i < rows; i++) q[i * size] = random.one_of({8.0, 8.0, 1.0, -8.0, 0.0});
        for (double &sink : sinks) sink = random.one_of<double>({sink, sink, 200, -200, -INFINITY});
    }
    // Tensor cores multiply a hidden value by 0, so one that is not finite has no single right result.
    if (data != Data::ordinary && data != Data::infinities && data != Data::nans) {
        for (const int64_t column : {int64_t{0}, value_size - 1}) {
            const Values drawn = draw_lines(data, stored, lines, length, 0x1p60, random);
            for (int64_t i = 0; i < lines * length; i++) v[i * value_size + column] = drawn[i];
        }
    }
    return {{"q", q}, {"k", k}, {"v", v}, {"sinks", sink_type != 0 ? sinks : Values()}};
}

Outputs AttentionCall::no_rows() const {
    Outputs outputs = {{"out", {}}};
    if (has_lse) outputs["lse"] = {};
    return outputs;
}

void AttentionCall::attend(const double *query, std::span<const SeenKey> seen, double sink, Outputs &outputs) const {
    std::vector<Logit> logits;
    logits.reserve(seen.size());
    double peak = sink;
    for (const SeenKey &each : seen) {
        logits.push_back(
            logit_of(std::span(query, size), each.key, scale ? *scale : 1 / std::sqrt(size), softcap, each.bias));
        peak = greater(peak, logits.back().value);
    }
    const double shift = peak == -INFINITY ? 0 : peak;
    const auto relative_error = [&](const Logit &logit) {
        const double exponent = 4 * rounding * (std::abs(logit.value) + std::abs(shift));
        return std::isfinite(logit.value) ? std::expm1(std::min(logit.slack + exponent, 30.0)) + 4 * approximation : 0;
    };

    // Each weight is rounded before it meets its value, but counts in the total as it was.
    const double narrowing = spacing(weight_type(), 1) / 2, lost = std::max<double>(least(weight_type()), FLT_MIN);
    const double summing = (16 + static_cast<double>(seen.size()) / 4) * rounding;
    double total = std::exp(sink - shift), total_slack = total * relative_error({sink, 0});
    Values sums(value_size), slack(value_size);
    for (size_t j = 0; j < seen.size(); j++) {
        const double weight = std::exp(logits[j].value - shift), error = weight * relative_error(logits[j]);
        total += weight;
        total_slack += error + weight * summing;
        const double room = error + weight * (narrowing + summing) + lost, *value = seen[j].value;
        for (int64_t e = 0; e < value_size; e++) {
            sums[e] += weight * value[e];
            slack[e] += room * std::abs(value[e]);
        }
    }
    const double divisor = total == 0 ? 1 : total, drift = total_slack / divisor + approximation;
    Expected &out = outputs["out"];
    for (int64_t e = 0; e < value_size; e++) {
        out.values.push_back(sums[e] / divisor);
        out.slack.push_back((slack[e] + std::abs(sums[e]) * drift) / divisor +
                            static_cast<double>(seen.size()) * underflow);
    }
    if (!has_lse) return;
    Expected &lse = outputs["lse"];
    lse.values.push_back(shift + std::log(total));
    lse.slack.push_back(drift + approximation * (8 + std::abs(shift) + std::abs(std::log(divisor))));
}

} // namespace sylvite::oracle
