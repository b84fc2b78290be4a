#include <sylvite/fp8.h>
#include <sylvite/hand_schedules.h>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

/// What dense and paged attention share. `rows` are the coordinates of one query.
struct SoftmaxOverKeys {
    Var c{"c"}, j{"j"}, i{"i"}, h{"h"}, b{"b"};
    Func logit{"logit"}, peak{"peak"}, shift{"shift"}, weight{"weight"}, total{"total"};

    static Expr minus_infinity() { return Float(32).min(); }

    static Expr scaled(const Expr &score, const Expr &scale, const Expr &softcap) {
        return select(softcap == 0, score * scale, tanh(score * (scale / softcap)) * softcap);
    }

    /// A sink takes part in the softmax, and has no value.
    void normalise(const std::vector<Var> &rows, const RDom &key, const Expr &sink) {
        std::vector<Var> vars = {j};
        std::vector<Expr> at_key = {key};
        for (const Var &row : rows) {
            vars.push_back(row);
            at_key.emplace_back(row);
        }
        peak(rows) = max(maximum(key, logit(at_key), "highest"), sink);
        shift(rows) = select(peak(rows) == minus_infinity(), 0.0F, peak(rows));
        weight(vars) = exp(logit(vars) - shift(rows));
        total(rows) = sum(key, weight(at_key), "weights") + exp(sink - shift(rows));
    }
};

class Attention : public Generator<Attention>, SoftmaxOverKeys {
public:
    enum Mask { none, boolean, added_16, added_32 };

    Input<Buffer<void, 4>> q{"q"}, k{"k"}, v{"v"};
    Input<Buffer<uint8_t, 4>> allows{"boolean_mask"};
    Input<Buffer<void, 4>> bias_16{"mask"};
    Input<Buffer<float, 4>> bias_32{"f32_mask"};
    Input<Buffer<void, 1>> sinks_16{"sinks"};
    Input<Buffer<float, 1>> sinks_32{"f32_sinks"};
    Input<int> mask{"mask_kind"}, sink_bits{"sink_bits"};
    Input<bool> causal{"causal"};
    Input<int> window{"window"}; // 0 for none, as is the cap.
    Input<float> scale{"scale"}, softcap{"softcap"};
    Output<Buffer<void, 4>> out{"out"};
    Output<Buffer<float, 3>> lse{"lse"};

    void generate() {
        const RDom d(0, q.dim(0).extent(), "d"), key(0, k.dim(1).extent(), "key");
        const Expr kv_head = h / (q.dim(2).extent() / k.dim(2).extent());
        const Expr own_key = i + (k.dim(1).extent() - q.dim(1).extent());
        const Expr bias = select(mask == added_16, cast<float>(bias_16(j, i, h, b)), bias_32(j, i, h, b));
        const Expr is_near =
            (!causal || j <= own_key) && (window == 0 || (j > own_key - window && j < own_key + window));
        const Expr is_allowed =
            mask == none || select(mask == boolean, allows(j, i, h, b) != 0, bias != minus_infinity());

        Func score("score"), mixed("mixed");
        score(j, i, h, b) = sum(cast<float>(q(d, i, h, b)) * cast<float>(k(d, j, kv_head, b)), "scores");
        const Expr capped = scaled(score(j, i, h, b), scale, softcap);
        logit(j, i, h, b) =
            select(is_near && is_allowed, select(mask >= added_16, capped + bias, capped), minus_infinity());
        normalise({i, h, b}, key,
                  select(sink_bits == 0, minus_infinity(), sink_bits == 16, cast<float>(sinks_16(h)), sinks_32(h)));
        mixed(c, i, h, b) =
            sum(cast<float>(cast(q.type(), weight(key, i, h, b))) * cast<float>(v(c, key, kv_head, b)), "values");
        out(c, i, h, b) = cast(out.type(), mixed(c, i, h, b) / select(total(i, h, b) == 0, 1.0F, total(i, h, b)));
        lse(i, h, b) = shift(i, h, b) + log(total(i, h, b));
    }

    void schedule() { schedule_chain(Schedule(get_pipeline()), {out, lse}, {}, {mask == none && softcap == 0}); }
};

class PagedAttention : public Generator<PagedAttention>, SoftmaxOverKeys {
public:
    Input<Buffer<void, 3>> q{"q"};
    Input<Buffer<void, 4>> k_pages{"k_pages"}, v_pages{"v_pages"};
    Input<Buffer<int, 2>> page_table{"page_table"};
    Input<Buffer<int, 1>> key_lengths{"key_lengths"}, query_offsets{"query_offsets"};
    Input<Buffer<float, 1>> k_scale{"k_scale"}, v_scale{"v_scale"}; // For each KV head. Only FP8 pages read them.
    Input<Buffer<void, 1>> sinks_16{"sinks"};
    Input<Buffer<float, 1>> sinks_32{"f32_sinks"};
    Input<bool> has_offsets{"has_offsets"}, has_scales{"has_scales"};
    Input<int> sink_bits{"sink_bits"};
    Input<int> window{"window"};
    Input<float> scale{"scale"}, softcap{"softcap"};
    Output<Buffer<void, 3>> out{"out"};
    Output<Buffer<float, 2>> lse{"lse"};

    void generate() {
        const Expr sequences = key_lengths.dim(0).extent(), slots = k_pages.dim(2).extent();
        const Expr capacity = page_table.dim(0).extent() * slots;
        const RDom d(0, q.dim(0).extent(), "d"), key(0, capacity, "key"), other(0, sequences, "other");
        ended(i) = sum(select(query_offsets(other + 1) <= i, 1, 0), "ended_sequences");
        const Expr sequence = clamp(select(has_offsets, ended(i), i), 0, sequences - 1);
        const Expr length = clamp(key_lengths(sequence), 0, capacity);
        const Expr later_queries =
            select(has_offsets, clamp(query_offsets(sequence + 1), 0, q.dim(2).extent()) - 1 - i, 0);
        const Expr own_key = length - 1 - later_queries;
        const Expr kv_head = h / (q.dim(1).extent() / k_pages.dim(1).extent());
        const Expr page = clamp(page_table(j / slots, sequence), 0, k_pages.dim(3).extent() - 1);

        Func is_visible("is_visible"), k("k"), v("v"), score("score"), mixed("mixed");
        is_visible(j, i) = later_queries >= 0 && j <= own_key && (window == 0 || j > own_key - window);
        // E4M3 widens to FP16 in a quarter of the instructions that BF16 takes.
        const Type weight_type = v_pages.type() == UInt(8) ? Float(16) : q.type();
        k(c, j, h, i) = widened(k_pages(c, kv_head, j % slots, page), q.type());
        v(c, j, h, i) = widened(v_pages(c, kv_head, j % slots, page), weight_type);
        score(j, h, i) = sum(cast<float>(q(d, h, i)) * k(d, j, h, i), "scores");
        logit(j, h, i) = select(is_visible(j, i), scaled(rescaled(score(j, h, i), k_scale(kv_head)), scale, softcap),
                                minus_infinity());
        normalise({h, i}, key,
                  select(sink_bits == 0, minus_infinity(), sink_bits == 16, cast<float>(sinks_16(h)), sinks_32(h)));
        // Slots that a query does not see may hold NaN, which a weight of 0 would keep.
        mixed(c, h, i) =
            sum(select(is_visible(key, i), cast<float>(cast(weight_type, weight(key, h, i))) * v(c, key, h, i), 0.0F),
                "values");
        out(c, h, i) =
            cast(out.type(), rescaled(mixed(c, h, i), v_scale(kv_head)) / select(total(h, i) == 0, 1.0F, total(h, i)));
        lse(h, i) = shift(h, i) + log(total(h, i));
    }

    void schedule() {
        Schedule schedule(get_pipeline());
        ended.compute_root();
        schedule.on(Sm::Ampere).row_kernel({ended}).vectors(1).split(1);
        schedule_chain(schedule, {out, lse});
    }

private:
    static Expr widened(const Expr &stored, const Type &through) {
        return cast<float>(stored.type() == UInt(8) ? cast(through, decode_e4m3(stored)) : stored);
    }
    Expr rescaled(const Expr &sum, const Expr &factor) {
        return k_pages.type() == UInt(8) ? sum * select(has_scales, factor, 1.0F) : sum;
    }

    Func ended{"ended"}; // How many sequences end before a token.
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Attention, attention)
HALIDE_REGISTER_GENERATOR(sylvite::generators::PagedAttention, paged_attention)
