#include <sylvite/experts.h>

#include "runtime/ops/operation.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList route_pipelines;

extern "C" sylvite_status sylvite_route(const sylvite_route_args *given, const sylvite_options *options) {
    return guarded(__func__, [&] {
        constexpr int64_t most_experts = 1024; // A block has a thread for each.
        const sylvite_route_args &args = checked_struct("args", given);
        const Tensor logits = checked_tensor("logits", args.logits), ids = checked_tensor("ids", args.ids),
                     weights = checked_tensor("weights", args.weights);
        require_type("logits", logits, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
        require_type("ids", ids, {SYLVITE_I32});
        require_type("weights", weights, {SYLVITE_F32});
        require_rank("logits", logits, 2, 2);
        require_rank("ids", ids, 2, 2);
        const int64_t experts = logits.shape[1];
        require_shape("ids", ids, {logits.shape[0], ids.shape[1]}, ", with a row for each of those of logits");
        require_shape("weights", weights, shape_of(ids), ", as that of ids is");
        require(ids.shape[1] <= experts, "ids.shape is ", Shape{shape_of(ids)}, ", but a token can choose at most the ",
                experts, " experts that logits has");
        if (experts > most_experts)
            fail(SYLVITE_UNSUPPORTED, "logits.shape[1] is ", experts, ", but the limit is ", most_experts, " experts");
        if (element_count(ids) == 0) return;
        // The pipeline knows the outputs by other names.
        for (const auto &[name, out] : {std::pair("ids", ids), {"weights", weights}}) {
            require_distinct_elements(name, out);
            require_apart(name, out, "logits", logits);
        }
        require_apart("ids", ids, "weights", weights);

        const Tensor bits = as_bits(logits);
        const auto chosen = static_cast<int32_t>(ids.shape[1]);
        const std::array<const void *, 7> arguments = {&bits, &logits.type, &chosen, &args.sigmoid, &args.renormalize,
                                                       &ids,  &weights};
        run_pipeline(find_pipeline(route_pipelines, {"route", width_name(logits.type)}), arguments.data(), options);
    });
}

} // namespace sylvite::runtime
