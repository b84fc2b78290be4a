#include <sylvite/attention.h>

#include "abi/chain_params.h"
#include "runtime/ops/operation.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace sylvite::runtime {

extern const PipelineList attention_pipelines;

namespace {

/// The pipelines add two positions in 32 bits.
constexpr int64_t longest_sequence = int64_t{1} << 30;

Tensor tensor_of_rank(const char *name, const sylvite_tensor *given, int rank) {
    const Tensor tensor = checked_tensor(name, given);
    require_rank(name, tensor, rank, rank);
    return tensor;
}

void require_head_size(const char *name, const Tensor &tensor) {
    const int64_t size = from_end(tensor, 1);
    require(size > 0 && size % 8 == 0, name, ".shape is ", Shape{shape_of(tensor)},
            ", but its head size must be a positive multiple of 8");
    if (size > abi::max_chain_size)
        fail(SYLVITE_UNSUPPORTED, name, ".shape is ", Shape{shape_of(tensor)}, ", but the limit of a head size is ",
             abi::max_chain_size);
}

void require_head_groups(const char *name, const Tensor &keys, int64_t kv_heads, int64_t heads) {
    require(kv_heads > 0 ? heads % kv_heads == 0 : heads == 0, name, ".shape is ", Shape{shape_of(keys)}, ", but its ",
            kv_heads, " KV heads must divide q's ", heads, " heads");
}

void require_length(const char *name, const Tensor &tensor, int dim) {
    if (tensor.shape[dim] > longest_sequence)
        fail(SYLVITE_UNSUPPORTED, name, ".shape[", dim, "] is ", tensor.shape[dim], ", but the limit is ",
             longest_sequence);
}

/// The pipelines leave an empty one alone.
Tensor lse_or_empty(const sylvite_tensor *given, const Tensor &q) {
    constexpr std::array<int64_t, 3> empty{};
    if (given == nullptr) return sylvite_dense(nullptr, SYLVITE_F32, q.memory, q.rank - 1, empty.data());
    const Tensor lse = checked_tensor("lse", given);
    require_type("lse", lse, {SYLVITE_F32});
    require_shape("lse", lse, shape_of(q).first(q.rank - 1), ", one for each query of each head");
    return lse;
}

/// What both kinds of attention do to their scores, as the pipelines take it.
struct LogitSettings {
    /// No key is as far as `reach` from a query's own.
    template <class Args>
    LogitSettings(const Args &args, const Tensor &q, int64_t reach)
        : sinks_16(absent(q.type, q.memory, {q.shape[1]})), sinks_32(absent(SYLVITE_F32, q.memory, {q.shape[1]})),
          window(args.window < reach ? static_cast<int32_t>(args.window) : 0),
          scale(args.has_scale ? args.scale : static_cast<float>(1 / std::sqrt(from_end(q, 1)))),
          softcap(args.softcap) {
        require(args.window >= 0, "window is ", args.window, ", but must be 1 or more, or 0 for none");
        require(args.has_scale || args.scale == 0, "scale is ", args.scale, ", but must be 0 unless has_scale is set");
        require(std::isfinite(scale), "scale is ", scale, ", but must be finite");
        require(std::isfinite(softcap) && softcap >= 0, "softcap is ", softcap,
                ", but must be finite and above 0, or 0 for none");
        require(softcap == 0 || std::isfinite(scale / softcap), "softcap is ", softcap, ", but the scale, ", scale,
                ", divided by it must be finite in FP32");
        if (args.sinks == nullptr) return;
        const Tensor sinks = checked_tensor("sinks", args.sinks);
        require_type("sinks", sinks, {q.type, SYLVITE_F32});
        require_shape("sinks", sinks, {q.shape[1]}, ", one for each head");
        sink_bits = sinks.type == SYLVITE_F32 ? 32 : 16;
        (sink_bits == 32 ? sinks_32 : sinks_16) = sinks;
    }

    Tensor sinks_16, sinks_32;
    int32_t sink_bits = 0, window;
    float scale, softcap;
};

/// The pipeline has an input for each type of mask.
struct MaskInputs {
    enum Kind : int32_t { none, boolean, added_16, added_32 }; // As in generators/attention.cpp.

    MaskInputs(const sylvite_tensor *given, const Tensor &q, std::initializer_list<int64_t> scores)
        : allows(absent(SYLVITE_U8, q.memory, scores)), bias_16(absent(q.type, q.memory, scores)),
          bias_32(absent(SYLVITE_F32, q.memory, scores)) {
        if (given == nullptr) return;
        const Tensor mask = checked_tensor("mask", given);
        require_type("mask", mask, {SYLVITE_BOOL, q.type, SYLVITE_F32});
        require_rank("mask", mask, 0, 4);
        for (int place = 1; place <= mask.rank; place++)
            require(from_end(mask, place) == 1 || from_end(mask, place) == scores.end()[-place], "mask.shape is ",
                    Shape{shape_of(mask)}, ", but must broadcast to ", Shape{scores});
        const Tensor whole = broadcast(mask, scores);
        if (mask.type == SYLVITE_BOOL) {
            std::tie(kind, allows) = std::pair(boolean, whole);
            allows.type = SYLVITE_U8;
        } else if (mask.type == SYLVITE_F32) {
            std::tie(kind, bias_32) = std::pair(added_32, whole);
        } else {
            std::tie(kind, bias_16) = std::pair(added_16, whole);
        }
    }

    Tensor allows, bias_16, bias_32;
    Kind kind = none;
};

void attend(const sylvite_attention_args &args, const sylvite_options *options) {
    const Tensor q = tensor_of_rank("q", args.q, 4), out = checked_tensor("out", args.out);
    Tensor k = tensor_of_rank("k", args.k, 4), v = tensor_of_rank("v", args.v, 4);
    require_type("q", q, {SYLVITE_BF16, SYLVITE_F16});
    require_type("k", k, {q.type}, ", as q's is");
    require_type("v", v, {q.type}, ", as q's is");
    require_type("out", out, {q.type}, ", as q's is");
    const int64_t batch = q.shape[0], heads = q.shape[1], queries = q.shape[2], kv_heads = k.shape[1],
                  keys = k.shape[2];
    require_head_size("q", q);
    require_head_size("v", v);
    require_shape("k", k, {batch, kv_heads, keys, q.shape[3]}, ", with q's batch and head size");
    require_shape("v", v, {batch, kv_heads, keys, v.shape[3]}, ", with k's batch, heads and length");
    require_shape("out", out, {batch, heads, queries, v.shape[3]}, ", as q's is, with v's head size");
    require_head_groups("k", k, kv_heads, heads);
    require_length("q", q, 2);
    require_length("k", k, 2);

    const MaskInputs mask(args.mask, q, {batch, heads, queries, keys});
    const LogitSettings logits(args, q, std::max(queries, keys));
    const Tensor lse = lse_or_empty(args.lse, q);
    if (kv_heads == 0) // Halide's bounds ask for the first, though no head reads it.
        for (Tensor *each : {&k, &v}) *each = absent(q.type, each->memory, {batch, 1, keys, each->shape[3]});

    const std::array<const void *, 16> arguments = {&q,
                                                    &k,
                                                    &v,
                                                    &mask.allows,
                                                    &mask.bias_16,
                                                    &mask.bias_32,
                                                    &logits.sinks_16,
                                                    &logits.sinks_32,
                                                    &mask.kind,
                                                    &logits.sink_bits,
                                                    &args.causal,
                                                    &logits.window,
                                                    &logits.scale,
                                                    &logits.softcap,
                                                    &out,
                                                    &lse};
    run_pipeline(find_pipeline(attention_pipelines, {"attention", sylvite_type_name(q.type)}), arguments.data(),
                 options);
}

/// Where each sequence's keys and queries lie.
struct SequenceTables {
    SequenceTables(const sylvite_paged_attention_args &args, const Tensor &q)
        : pages(tensor_of_rank("page_table", args.page_table, 2)),
          lengths(checked_tensor("key_lengths", args.key_lengths)), has_offsets(args.query_offsets != nullptr),
          offsets(has_offsets ? checked_tensor("query_offsets", args.query_offsets)
                              : absent(SYLVITE_I32, q.memory, {pages.shape[0] + 1})) {
        const int64_t sequences = pages.shape[0];
        require_type("page_table", pages, {SYLVITE_I32});
        require_type("key_lengths", lengths, {SYLVITE_I32});
        require_type("query_offsets", offsets, {SYLVITE_I32});
        require_shape("key_lengths", lengths, {sequences}, ", one for each row of page_table");
        require_shape("query_offsets", offsets, {sequences + 1}, ", one more than page_table has rows");
        require(has_offsets || q.shape[0] == sequences, "q.shape is ", Shape{shape_of(q)},
                ", but without query_offsets it must have one token for each of page_table's ", sequences, " rows");
        if (sequences > 0) return;
        // The pipeline clamps a token's sequence, so it needs one. With no room for keys, any length will do.
        pages = absent(SYLVITE_I32, q.memory, {1, 0});
        lengths = offsets;
        offsets = absent(SYLVITE_I32, q.memory, {2});
        has_offsets = false;
    }

    Tensor pages, lengths;
    bool has_offsets;
    Tensor offsets;
};

/// One for each KV head. Halide's bounds ask for the first even if there is none.
Tensor page_scales(const char *name, const sylvite_tensor *given, const Tensor &k_pages) {
    const int64_t kv_heads = k_pages.shape[2];
    const Tensor unread = absent(SYLVITE_F32, k_pages.memory, {std::max<int64_t>(kv_heads, 1)});
    if (given == nullptr) return unread;
    const Tensor scales = checked_tensor(name, given);
    require(k_pages.type == SYLVITE_E4M3, name, " is given, but only e4m3 pages take scales, and k_pages.type is ",
            TypeName{k_pages.type});
    require_type(name, scales, {SYLVITE_F32});
    if (element_count(scales) != 1) require_shape(name, scales, {kv_heads}, ", one for each KV head, or one element");
    return kv_heads > 0 ? broadcast(scales, {kv_heads}) : unread;
}

void attend_to_pages(const sylvite_paged_attention_args &args, const sylvite_options *options) {
    const Tensor q = tensor_of_rank("q", args.q, 3), out = checked_tensor("out", args.out);
    Tensor k = tensor_of_rank("k_pages", args.k_pages, 4), v = tensor_of_rank("v_pages", args.v_pages, 4);
    require_type("q", q, {SYLVITE_BF16, SYLVITE_F16});
    require_type("k_pages", k, {q.type, SYLVITE_E4M3});
    require_type("v_pages", v, {k.type}, ", as that of k_pages is");
    require_type("out", out, {q.type}, ", as q's is");
    const int64_t pages = k.shape[0], slots = k.shape[1], kv_heads = k.shape[2];
    require_head_size("q", q);
    require_head_size("v_pages", v);
    require_shape("k_pages", k, {pages, slots, kv_heads, q.shape[2]}, ", with q's head size");
    require_shape("v_pages", v, {pages, slots, kv_heads, v.shape[3]}, ", with the pages, slots and heads of k_pages");
    require_shape("out", out, {q.shape[0], q.shape[1], v.shape[3]}, ", as q's is, with the head size of v_pages");
    require_head_groups("k_pages", k, kv_heads, q.shape[1]);
    require_length("q", q, 0);

    SequenceTables tables(args, q);
    const int64_t capacity = tables.pages.shape[1] * slots;
    if (capacity > longest_sequence)
        fail(SYLVITE_UNSUPPORTED, "page_table.shape is ", Shape{shape_of(tables.pages)}, " and a page has ", slots,
             " slots, but a row may cover at most ", longest_sequence, " keys");
    const Tensor k_scale = page_scales("k_scale", args.k_scale, k), v_scale = page_scales("v_scale", args.v_scale, k);
    const bool has_scales = args.k_scale != nullptr;
    require(has_scales == (args.v_scale != nullptr), has_scales ? "k_scale" : "v_scale",
            " is given alone, but k_scale and v_scale must be given together");
    const LogitSettings logits(args, q, capacity);
    const Tensor lse = lse_or_empty(args.lse, q);
    if (element_count(k) == 0) { // There is no slot to clamp to, so no sequence has room for a key.
        tables.pages.shape[1] = 0;
        for (Tensor *each : {&k, &v})
            *each = absent(each->type, each->memory, {1, 1, k_scale.shape[0], each->shape[3]});
    }

    const std::array<const void *, 18> arguments = {&q,
                                                    &k,
                                                    &v,
                                                    &tables.pages,
                                                    &tables.lengths,
                                                    &tables.offsets,
                                                    &k_scale,
                                                    &v_scale,
                                                    &logits.sinks_16,
                                                    &logits.sinks_32,
                                                    &tables.has_offsets,
                                                    &has_scales,
                                                    &logits.sink_bits,
                                                    &logits.window,
                                                    &logits.scale,
                                                    &logits.softcap,
                                                    &out,
                                                    &lse};
    run_pipeline(find_pipeline(attention_pipelines, {"paged_attention", sylvite_type_name(q.type), width_name(k.type)}),
                 arguments.data(), options);
}

} // namespace

extern "C" sylvite_status sylvite_attention(const sylvite_attention_args *args, const sylvite_options *options) {
    return guarded(__func__, [&] { attend(checked_struct("args", args), options); });
}

extern "C" sylvite_status sylvite_paged_attention(const sylvite_paged_attention_args *args,
                                                  const sylvite_options *options) {
    return guarded(__func__, [&] { attend_to_pages(checked_struct("args", args), options); });
}

} // namespace sylvite::runtime
