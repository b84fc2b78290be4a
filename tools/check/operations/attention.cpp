#include "tools/check/attention.h"

#include "abi/text.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sylvite::oracle {
namespace {

/// Its own axes are b, q and k.
struct DenseAttention : AttentionCall {
    bool causal = false;
    sylvite_type mask_type = 0; // 0 for none.
    std::string mask_axes = "qk";
    bool is_token_major = false; // The heads of one token lie together in q, k and v.

    [[nodiscard]] std::string name() const override {
        return concat("attention", causal ? " causal" : "", is_token_major ? " token-major" : "", settings_name());
    }

    void draw_extras(Random &random) override {
        AttentionCall::draw_extras(random);
        causal = random.coin();
        mask_type = random.coin() ? 0 : random.one_of<sylvite_type>({SYLVITE_BOOL, type, SYLVITE_F32});
        mask_axes = random.one_of({"qk", "bhqk", "b1qk", "b11k", "hqk", "k", "q1"});
        is_token_major = random.coin();
    }

    void take_all_extras() override {
        AttentionCall::take_all_extras();
        std::tie(causal, mask_type, mask_axes) = std::tuple(true, type, "bhqk");
    }

    [[nodiscard]] int64_t extent(char axis) const override {
        const size_t own = std::string_view("bqk").find(axis);
        return own == std::string_view::npos ? AttentionCall::extent(axis) : std::array{batch, queries, keys}.at(own);
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const auto operand = [&](const char *name, std::string axes, const Layout &layout) {
            if (!is_token_major) return t.add(name, Role::input, type, axes, layout);
            std::swap(axes[1], axes[2]);
            Tensor view = t.add(name, Role::input, type, axes, layout);
            std::swap(view.shape[1], view.shape[2]);
            std::swap(view.strides[1], view.strides[2]);
            return view;
        };
        const Tensor q = operand("q", "bhqd", q_layout), k = operand("k", "bgkd", k_layout),
                     v = operand("v", "bgke", v_layout), out = t.add("out", Role::output, type, "bhqe", out_layout);
        AttentionExtras extras;
        bind_settings(t, "bhq", extras);
        extras.causal = causal;
        extras.mask = t.add_if(mask_type != 0, "mask", Role::input, mask_type, mask_axes, side_layout);
        return [=](const Options &options) { attention(q, k, v, out, extras, options); };
    }

    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        InputValues in = draw_operands(batch * heads() * queries, batch * kv_heads, keys, type, data, random);
        if (mask_type == 0) return in;
        const std::vector<int64_t> sizes = shape(mask_axes);
        Values &mask = in["mask"];
        mask.resize(std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()));
        // Runs of keys that every row shows or hides let the kernels take or skip whole steps.
        const int64_t run = random.one_of({1, 50, 140, 300}), phase = random.below(3);
        for (int64_t i = 0; i < std::ssize(mask); i++) {
            const int64_t kind = sizes.back() == 1 ? 2 : (i % sizes.back() / run + phase) % 3;
            const bool allows = kind == 2 ? !random.one_in(3) : kind == 0;
            const double bias = allows ? 2 * random.bell() : -INFINITY;
            mask[i] = mask_type == SYLVITE_BOOL ? static_cast<double>(allows) : bias;
        }
        return in;
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Values &q = in["q"], &k = in["k"], &v = in["v"], &mask = in["mask"], &sinks = in["sinks"];
        Outputs outputs = no_rows();
        std::vector<SeenKey> seen;
        for (int64_t row = 0; row < batch * heads() * queries; row++) {
            const int64_t b = row / queries / heads(), h = row / queries % heads(), i = row % queries;
            seen.clear();
            for (int64_t j = 0; j < keys; j++) {
                const int64_t ahead = j - (i + keys - queries), at = place(b, h / group, kv_heads, j, keys);
                if ((causal && ahead > 0) || (window > 0 && std::abs(ahead) >= window)) continue;
                const double bias = mask_type == 0 ? 0 : bias_at(mask, {b, h, i, j});
                if (bias != -INFINITY) seen.push_back({&k[at * size], &v[at * value_size], bias});
            }
            attend(&q[place(b, h, heads(), i, queries) * size], seen, sink_type != 0 ? sinks[h] : -INFINITY, outputs);
        }
        return outputs;
    }

private:
    [[nodiscard]] int64_t place(int64_t b, int64_t head, int64_t count, int64_t token, int64_t length) const {
        return b * count * length + (is_token_major ? token * count + head : head * length + token);
    }

    [[nodiscard]] double bias_at(const Values &mask, const std::array<int64_t, 4> &coordinates) const {
        const std::array sizes = {batch, heads(), queries, keys};
        int64_t index = 0;
        for (size_t own = 0, d = sizes.size() - mask_axes.size(); d < sizes.size(); own++, d++)
            if (mask_axes[own] != '1') index = index * sizes[d] + coordinates[d];
        if (mask_type != SYLVITE_BOOL) return mask[index];
        return mask[index] != 0 ? 0 : -INFINITY;
    }
};

/// Its own axes are t for the tokens, b for the sequences, o for their offsets, p for the pages, s for a page's slots,
/// and w for the table's width.
struct PagedAttention : AttentionCall {
    bool has_fp8_pages = false, has_offsets = false;
    std::string scale_axes; // Empty for none.
    int64_t slots = 16, spare_tokens = 0;

    [[nodiscard]] std::string name() const override { return "paged_attention" + settings_name(); }
    [[nodiscard]] sylvite_type weight_type() const override { return has_fp8_pages ? SYLVITE_F16 : type; }

    void draw_extras(Random &random) override {
        AttentionCall::draw_extras(random);
        has_offsets = !random.one_in(4);
        scale_axes = has_fp8_pages ? random.one_of({"", "1", "g", "g"}) : "";
        slots = random.one_of({1, 5, 16, 16, 64, 200});
        spare_tokens = random.one_of({0, 0, 3});
    }

    void take_all_extras() override {
        AttentionCall::take_all_extras();
        std::tie(has_offsets, scale_axes, spare_tokens) = std::tuple(true, has_fp8_pages ? "g" : "", 3);
    }

    [[nodiscard]] int64_t extent(char axis) const override {
        const size_t own = std::string_view("tbopsw").find(axis);
        if (own == std::string_view::npos) return AttentionCall::extent(axis);
        return std::array{tokens(), batch, batch + 1, pages(), slots, width()}.at(own);
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor q = t.add("q", Role::input, type, "thd", q_layout),
                     k = t.add("k", Role::input, stored(), "psgd", k_layout),
                     v = t.add("v", Role::input, stored(), "psge", v_layout),
                     table = t.add("page_table", Role::indices, SYLVITE_I32, "bw", side_layout),
                     lengths = t.add("key_lengths", Role::indices, SYLVITE_I32, "b", side_layout),
                     out = t.add("out", Role::output, type, "the", out_layout);
        PagedAttentionExtras extras;
        bind_settings(t, "th", extras);
        extras.query_offsets = t.add_if(has_offsets, "query_offsets", Role::indices, SYLVITE_I32, "o", side_layout);
        extras.k_scale = t.add_if(!scale_axes.empty(), "k_scale", Role::scales, SYLVITE_F32, scale_axes, side_layout);
        extras.v_scale = t.add_if(!scale_axes.empty(), "v_scale", Role::scales, SYLVITE_F32, scale_axes, side_layout);
        return [=](const Options &options) { paged_attention(q, k, v, table, lengths, out, extras, options); };
    }

    /// Every slot that no query sees holds NaN.
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        InputValues in = draw_operands(tokens() * heads(), kv_heads, pages() * slots, stored(), data, random);
        draw_tables(in, random);
        std::vector<bool> is_seen(pages() * slots);
        for (int64_t token = 0; token < tokens(); token++)
            for (const int64_t slot : slots_seen(in, token)) is_seen[slot] = true;
        for (const auto &[name, columns] : {std::pair("k", size), {"v", value_size}}) {
            Values &operand = in[name];
            for (int64_t i = 0; i < pages() * slots * kv_heads; i++)
                if (!is_seen[i / kv_heads]) std::fill_n(&operand[i * columns], columns, NAN);
        }
        if (scale_axes.empty()) return in;
        for (const char *name : {"k_scale", "v_scale"})
            in[name] = random.many_of({0.3, 0.5, 1, 1.75}, shape(scale_axes)[0]);
        return in;
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Values &q = in["q"], &sinks = in["sinks"];
        const Values k = scaled(in["k"], in["k_scale"], size), v = scaled(in["v"], in["v_scale"], value_size);
        Outputs outputs = no_rows();
        std::vector<SeenKey> seen;
        for (int64_t token = 0; token < tokens(); token++) {
            const std::vector<int64_t> own = slots_seen(in, token);
            for (int64_t h = 0; h < heads(); h++) {
                seen.clear();
                for (const int64_t slot : own) {
                    const int64_t at = slot * kv_heads + h / group;
                    seen.push_back({&k[at * size], &v[at * value_size]});
                }
                attend(&q[(token * heads() + h) * size], seen, sink_type != 0 ? sinks[h] : -INFINITY, outputs);
            }
        }
        return outputs;
    }

private:
    [[nodiscard]] sylvite_type stored() const { return has_fp8_pages ? SYLVITE_E4M3 : type; }
    [[nodiscard]] int64_t width() const { return (keys + slots - 1) / slots; }
    [[nodiscard]] int64_t pages() const { return batch * width() + 1; }
    [[nodiscard]] int64_t tokens() const { return has_offsets ? queries + batch - 1 + spare_tokens : batch; }

    /// One sequence has `keys` keys, and most of the queries. Some page numbers and lengths are out of range.
    void draw_tables(InputValues &in, Random &random) const {
        Values &table = in["page_table"], &lengths = in["key_lengths"];
        table.resize(pages());
        std::iota(table.begin(), table.end(), 0.0);
        for (int64_t i = pages() - 1; i > 0; i--) std::swap(table[i], table[random.below(i + 1)]);
        table.pop_back();
        for (double &page : table)
            if (random.one_in(40)) page = random.one_of<double>({-1, INT32_MIN, INT32_MAX});

        const int64_t longest = random.below(batch);
        std::vector<int64_t> counts(batch, 1);
        counts[longest] = queries;
        for (int64_t b = 0; b < batch; b++) {
            const auto some = static_cast<double>(random.below(keys + 1));
            lengths.push_back(b == longest ? static_cast<double>(keys)
                                           : random.one_of<double>({some, some, some, 0, -3, INT32_MAX}));
            const int64_t moved = random.one_in(3) ? random.below(counts[b] + 1) : 0;
            counts[b] -= moved;
            counts[(b + 1) % batch] += moved;
        }
        if (!has_offsets) return;
        Values &offsets = in["query_offsets"] = {0};
        for (const int64_t count : counts) offsets.push_back(offsets.back() + static_cast<double>(count));
    }

    /// Numbered through all the pages.
    [[nodiscard]] std::vector<int64_t> slots_seen(InputValues &in, int64_t token) const {
        int64_t sequence = token, later = 0;
        if (has_offsets) {
            const Values &offsets = in["query_offsets"];
            const auto end = std::ranges::upper_bound(offsets, static_cast<double>(token));
            if (end == offsets.end()) return {};
            sequence = end - offsets.begin() - 1;
            later = static_cast<int64_t>(*end) - 1 - token;
        }
        const auto clamped = [](double value, int64_t most) {
            return std::clamp<int64_t>(static_cast<int64_t>(value), 0, most);
        };
        const int64_t count = clamped(in["key_lengths"][sequence], width() * slots) - later;
        const Values &table = in["page_table"];
        std::vector<int64_t> seen;
        for (int64_t j = window > 0 && window < count ? count - window : 0; j < count; j++)
            seen.push_back(clamped(table[sequence * width() + j / slots], pages() - 1) * slots + j % slots);
        return seen;
    }

    [[nodiscard]] static Values scaled(Values codes, const Values &scales, int64_t columns) {
        for (size_t i = 0; i < codes.size() && !scales.empty(); i++) codes[i] *= scales[i / columns % scales.size()];
        return codes;
    }
};

} // namespace

void describe_attention(Catalog &catalog) {
    catalog.add_calls(Combinations<DenseAttention>().with(&DenseAttention::type, halves));
    catalog.add_calls(Combinations<PagedAttention>()
                          .with(&PagedAttention::type, halves)
                          .with(&PagedAttention::has_fp8_pages, {false, true}));
}

} // namespace sylvite::oracle
