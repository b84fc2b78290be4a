#include <sylvite/experts.h>

#include "planning/arithmetic.h"
#include "runtime/ops/layer.h"
#include "runtime/options.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace sylvite::runtime {

extern const PipelineList experts_pipelines;

namespace {

constexpr int64_t most_experts = 4096, most_chosen = 4096;
// Of one piece of the tokens.
constexpr int64_t most_tokens = 1 << 15, most_pairs = 1 << 18, most_bytes = 1 << 30;

/// Gives each piece the blocks that the first took from the caller, who could not reuse them before the call ends.
class ReusingAllocator {
public:
    explicit ReusingAllocator(const Options &given) : given_(given) {}

    Options for_next_piece() {
        for (Block &block : blocks_) block.is_taken = false;
        Options options = given_;
        if (given_.allocate == nullptr) return options;
        options.allocate = [](size_t bytes, void *self) { return static_cast<ReusingAllocator *>(self)->take(bytes); };
        options.allocate_data = this;
        return options;
    }

private:
    struct Block {
        void *memory;
        size_t bytes;
        bool is_taken;
    };

    void *take(size_t bytes) {
        Block *best = nullptr;
        for (Block &block : blocks_)
            if (!block.is_taken && block.bytes >= bytes && (best == nullptr || block.bytes < best->bytes))
                best = &block;
        if (best == nullptr)
            best = &blocks_.emplace_back(Block{given_.allocate(bytes, given_.allocate_data), bytes, true});
        best->is_taken = true;
        return best->memory;
    }

    const Options given_;
    std::vector<Block> blocks_;
};

/// A call's checked tensors. One that is not given is absent.
struct ExpertsLayer {
    explicit ExpertsLayer(const sylvite_experts_args &args)
        : x(checked_tensor("x", args.x)), gate_up(checked_tensor("gate_up", args.gate_up)),
          down(checked_tensor("down", args.down)), ids(checked_tensor("ids", args.ids)),
          weights(checked_tensor("weights", args.weights)), out(checked_tensor("out", args.out)), gate_up_bias(x),
          down_bias(x) {
        require_type("x", x, {SYLVITE_BF16, SYLVITE_F16});
        for (const auto &[name, tensor] : {std::pair("gate_up", gate_up), {"down", down}, {"out", out}})
            require_type(name, tensor, {x.type}, ", as x's is");
        require_type("ids", ids, {SYLVITE_I32, SYLVITE_I64});
        require_type("weights", weights, {x.type, SYLVITE_F32});
        require_rank("x", x, 2, 2);
        require_rank("down", down, 3, 3);
        require_rank("ids", ids, 2, 2);
        require_shape("down", down, {experts(), width(), inner()}, ", with a row for each of x's columns");
        require_shape("gate_up", gate_up, {experts(), 2 * inner(), width()},
                      ", with two rows for each of down's columns");
        require_shape("ids", ids, {tokens(), chosen()}, ", with a row for each of x's");
        require_shape("weights", weights, shape_of(ids), ", as that of ids is");
        require_shape("out", out, shape_of(x), ", as x's is");
        require(experts() > 0 && inner() > 0, "down.shape is ", Shape{shape_of(down)},
                ", but there must be at least one expert, with at least one column");
        require(chosen() > 0, "ids.shape is ", Shape{shape_of(ids)}, ", but each token must have at least one id");
        if (experts() > most_experts)
            fail(SYLVITE_UNSUPPORTED, "down.shape[0] is ", experts(), ", but the limit is ", most_experts, " experts");
        if (chosen() > most_chosen)
            fail(SYLVITE_UNSUPPORTED, "ids.shape[1] is ", chosen(), ", but the limit is ", most_chosen);
        gate_up_bias = bias_of("gate_up_bias", args.gate_up_bias, 2 * inner());
        down_bias = bias_of("down_bias", args.down_bias, width());
    }

    [[nodiscard]] int64_t tokens() const { return x.shape[0]; }
    [[nodiscard]] int64_t width() const { return x.shape[1]; }
    [[nodiscard]] int64_t experts() const { return down.shape[0]; }
    [[nodiscard]] int64_t inner() const { return down.shape[2]; }
    [[nodiscard]] int64_t chosen() const { return ids.shape[1]; }

    /// Pieces are about equal, so that none has too few rows for its weights.
    [[nodiscard]] int64_t tokens_at_once() const {
        const int64_t token_bytes = 2 * chosen() * (width() + inner());
        const int64_t most =
            std::clamp<int64_t>(std::min(most_bytes / token_bytes, most_pairs / chosen()), 1, most_tokens);
        return planning::divide_up(tokens(), planning::divide_up(tokens(), most));
    }

    /// The pipeline sees only one piece at a time.
    void require_separate_output() const {
        require_distinct_elements("out", out);
        for (const auto &[name, tensor] : {std::pair("x", x), {"ids", ids}, {"weights", weights}})
            require_apart("out", out, name, tensor);
    }

    Tensor x, gate_up, down, ids, weights, out, gate_up_bias, down_bias;

private:
    [[nodiscard]] Tensor bias_of(const char *name, const sylvite_tensor *given, int64_t rows) const {
        if (given == nullptr) return absent(x.type, x.memory, {experts(), rows});
        const Tensor bias = checked_tensor(name, given);
        require_type(name, bias, {x.type}, ", as x's is");
        require_shape(name, bias, {experts(), rows}, ", one for each row of each expert");
        return bias;
    }
};

void run_experts(const sylvite_experts_args &args, const sylvite_options *options) {
    const ExpertsLayer layer(args);
    require_activation(args.activation);
    require(!args.gpt_oss_gate || args.activation == SYLVITE_SILU, "activation is ", args.activation,
            ", but must be SYLVITE_SILU with gpt_oss_gate");
    require(args.limit >= 0, "limit is ", args.limit, ", but must be above 0, or 0 for none");
    const Options given = checked_options(options);
    ReusingAllocator allocator(given);
    if (element_count(layer.out) == 0) return;

    const sylvite_pipeline &pipeline = find_pipeline(
        experts_pipelines, {"experts", args.interleaved ? "interleaved" : "halves", sylvite_type_name(layer.x.type)});
    const bool has_i64_ids = layer.ids.type == SYLVITE_I64, has_f32_weights = layer.weights.type == SYLVITE_F32;
    const bool has_gate_up_bias = args.gate_up_bias != nullptr, has_down_bias = args.down_bias != nullptr;
    const float limit = args.limit > 0 ? args.limit : INFINITY;
    const int64_t at_once = layer.tokens_at_once();
    if (at_once < layer.tokens()) layer.require_separate_output();
    // The first piece needs the most, so it alone makes a dry run.
    const int64_t end = given.dry_run != nullptr ? at_once : layer.tokens();
    for (int64_t first = 0; first < end; first += at_once) {
        const Tensor x = some_rows(layer.x, first, at_once), out = some_rows(layer.out, first, at_once);
        const auto if_of = [&](sylvite_type type, const Tensor &tensor) {
            return tensor.type == type ? some_rows(tensor, first, at_once)
                                       : absent(type, x.memory, {x.shape[0], layer.chosen()});
        };
        const Tensor ids_32 = if_of(SYLVITE_I32, layer.ids), ids_64 = if_of(SYLVITE_I64, layer.ids),
                     weights_16 = if_of(x.type, layer.weights), weights_32 = if_of(SYLVITE_F32, layer.weights);
        const std::array<const void *, 17> arguments = {&x,
                                                        &layer.gate_up,
                                                        &layer.down,
                                                        &layer.gate_up_bias,
                                                        &layer.down_bias,
                                                        &ids_32,
                                                        &ids_64,
                                                        &weights_16,
                                                        &weights_32,
                                                        &has_i64_ids,
                                                        &has_f32_weights,
                                                        &has_gate_up_bias,
                                                        &has_down_bias,
                                                        &args.gpt_oss_gate,
                                                        &args.activation,
                                                        &limit,
                                                        &out};
        const Options own = allocator.for_next_piece();
        run_pipeline(pipeline, arguments.data(), &own);
    }
}

} // namespace

extern "C" sylvite_status sylvite_experts(const sylvite_experts_args *args, const sylvite_options *options) {
    return guarded(__func__, [&] { run_experts(checked_struct("args", args), options); });
}

} // namespace sylvite::runtime
