#include "python/binding/operators.h"

#include <sylvite/attention.h>

namespace sylvite::binding {
namespace {

/// By token, the output is [batch, length, heads, size], as a model's next product reads it.
enum class Results { output, output_and_lse, output_by_token };

struct Outputs {
    View out, lse;

    Outputs(Call &call, const Tensor &q, const Tensor &v, Results results) {
        Sizes sizes = with_columns(q, sizes_of(v).back());
        if (results == Results::output_by_token) std::swap(sizes[1], sizes[2]);
        out = view_of("out", call.result(q, sizes));
        if (results == Results::output_by_token) out = out.transposed(1, 2);
        sizes.pop_back();
        if (results == Results::output_and_lse) lse = view_of("lse", call.result(q, sizes, ScalarType::Float));
    }
};

template <Results results>
void attention(Call &call, const Tensor &q, const Tensor &k, const Tensor &v, const OptionalTensor &mask,
               const OptionalTensor &sinks, bool causal, int64_t window, double softcap, std::optional<double> scale) {
    const Outputs outputs(call, q, v, results);
    const View queries = view_of("q", q), keys = view_of("k", k), values = view_of("v", v),
               seen = view_of("mask", mask), extra_logits = view_of("sinks", sinks);
    const sylvite_attention_args args = {sizeof(args),
                                         queries,
                                         keys,
                                         values,
                                         outputs.out,
                                         seen,
                                         outputs.lse,
                                         extra_logits,
                                         window,
                                         static_cast<float>(softcap),
                                         static_cast<float>(scale.value_or(0)),
                                         scale.has_value(),
                                         causal};
    call.launch(sylvite_attention, &args);
}

template <Results results>
void paged_attention(Call &call, const Tensor &q, const Tensor &k_pages, const Tensor &v_pages,
                     const Tensor &page_table, const Tensor &key_lengths, const OptionalTensor &query_offsets,
                     const OptionalTensor &k_scale, const OptionalTensor &v_scale, const OptionalTensor &sinks,
                     int64_t window, double softcap, std::optional<double> scale) {
    const Outputs outputs(call, q, v_pages, results);
    const View queries = view_of("q", q), keys = view_of("k_pages", k_pages), values = view_of("v_pages", v_pages),
               table = view_of("page_table", page_table), lengths = view_of("key_lengths", key_lengths),
               offsets = view_of("query_offsets", query_offsets), of_keys = view_of("k_scale", k_scale),
               of_values = view_of("v_scale", v_scale), extra_logits = view_of("sinks", sinks);
    const sylvite_paged_attention_args args = {sizeof(args),
                                               queries,
                                               keys,
                                               values,
                                               table,
                                               lengths,
                                               outputs.out,
                                               offsets,
                                               of_keys,
                                               of_values,
                                               outputs.lse,
                                               extra_logits,
                                               window,
                                               static_cast<float>(softcap),
                                               static_cast<float>(scale.value_or(0)),
                                               scale.has_value()};
    call.launch(sylvite_paged_attention, &args);
}

} // namespace

void define_attention() {
    const std::string numbers = ", SymInt window, float softcap, float? scale";
    const std::string dense = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? sinks, bool causal" + numbers;
    define<attention<Results::output>>("attention", dense);
    define<attention<Results::output_and_lse>, 2>("attention_with_lse", dense);
    define<attention<Results::output_by_token>>("attention_by_token", dense);

    const std::string paged = "Tensor q, Tensor k_pages, Tensor v_pages, Tensor page_table, Tensor key_lengths, "
                              "Tensor? query_offsets, Tensor? k_scale, Tensor? v_scale, Tensor? sinks" +
                              numbers;
    define<paged_attention<Results::output>>("paged_attention", paged);
    define<paged_attention<Results::output_and_lse>, 2>("paged_attention_with_lse", paged);
}

} // namespace sylvite::binding
