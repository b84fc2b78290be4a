// What dense and paged attention share: their settings, their data, and one query's result in float64.
#pragma once
#include "tools/check/catalog.h"

namespace sylvite::oracle {

/// Its axes are h for the heads, g for the KV heads, and d and e for the two head sizes.
struct AttentionCall : Call {
    sylvite_type type = SYLVITE_BF16;
    sylvite_type sink_type = 0;                // 0 for none.
    int64_t batch = 2, queries = 3, keys = 40; // With pages, the last two are those of the longest sequence.
    int64_t kv_heads = 2, group = 2, size = 64, value_size = 64;
    int64_t window = 0;
    std::optional<float> scale;
    float softcap = 0;
    bool has_lse = false;
    Layout q_layout, k_layout, v_layout, out_layout, side_layout;

    void draw_extras(Random &random) override;
    void take_all_extras() override;
    [[nodiscard]] int64_t extent(char axis) const override;
    /// About `m` rows read each KV head's `n` keys. `k` is rounded to a head size.
    void resize(int64_t m, int64_t n, int64_t k, Random &random) override;
    [[nodiscard]] Case edge_case(CaseFinder &finder, int turn) const override;

protected:
    /// A key that a query sees.
    struct SeenKey {
        const double *key, *value;
        double bias = 0;
    };

    [[nodiscard]] int64_t heads() const { return kv_heads * group; }
    [[nodiscard]] std::string settings_name() const;
    /// Declares the sinks and the lse, whose axes are `rows`.
    void bind_settings(Binder &tensors, const std::string &rows, AttentionSettings &settings) const;

    /// "q", "sinks", and "k" and "v" as `lines` runs of `length` keys. Extreme data lies along the keys: in the first
    /// element of each, which reaches the logits, and if it is finite, in some of the values too.
    [[nodiscard]] InputValues draw_operands(int64_t rows, int64_t lines, int64_t length, sylvite_type stored, Data data,
                                            Random &random) const;

    /// Appends one query's "out" and "lse".
    void attend(const double *query, std::span<const SeenKey> seen, double sink, Outputs &outputs) const;
    [[nodiscard]] virtual sylvite_type weight_type() const { return type; }
    [[nodiscard]] Outputs no_rows() const;
};

} // namespace sylvite::oracle
