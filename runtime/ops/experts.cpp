#include <sylvite/experts.h>

#include "planning/arithmetic.h"
#include "runtime/ops/four_bit_weight.h"
#include "runtime/ops/fp8_scales.h"
#include "runtime/ops/layer.h"
#include "runtime/options.h"

#include <algorithm>
#include <bit>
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

constexpr FourBitNames of_gate_up{"gate_up", "gate_up", "gate_up_scales", "gate_up_zeros", "group_size"},
    of_down{"down", "down", "down_scales", "down_zeros", "group_size"};

/// What the pipelines take beside the codes of a stack of narrow weights.
struct WeightScales {
    Tensor values, zeros;
    int32_t shift;
    const char *format;

    /// The weights' rows have `k` elements.
    static WeightScales checked(const FourBitNames &names, const sylvite_4bit_weight &given, const Tensor &x,
                                int64_t k) {
        if (given.codes->type == SYLVITE_U8) {
            const CheckedFourBits weight(names, &given, k, 3);
            weight.require_type_of(x);
            return {weight.scales, weight.zeros, weight.group_shift(), weight.format()};
        }
        require(given.scales != nullptr, names.scales, " is NULL, but is required for FP8 weights");
        const Scales scales = checked_stacked_scales(names.scales, given.scales, given.codes->shape[0],
                                                     given.codes->shape[1], k, false, x.memory);
        return {scales.values, absent(SYLVITE_U8, x.memory, {1, 1, 1}),
                scales.rows == 1 ? 0 : std::countr_zero(uint64_t{scale_block}), "fp8"};
    }
};

/// A call's checked tensors. One that is not given is absent.
struct ExpertsLayer {
    explicit ExpertsLayer(const sylvite_experts_args &args)
        : x(checked_tensor("x", args.x)), gate_up(checked_tensor("gate_up", args.gate_up)),
          down(checked_tensor("down", args.down)), ids(checked_tensor("ids", args.ids)),
          weights(checked_tensor("weights", args.weights)), out(checked_tensor("out", args.out)), gate_up_bias(x),
          down_bias(x) {
        require_type("x", x, {SYLVITE_BF16, SYLVITE_F16});
        require_type("gate_up", gate_up, {x.type, SYLVITE_E4M3, SYLVITE_U8}, ", the last for 4 bits");
        require_type("down", down, {gate_up.type}, ", as gate_up's is");
        require_type("out", out, {x.type}, ", as x's is");
        require_type("ids", ids, {SYLVITE_I32, SYLVITE_I64});
        require_type("weights", weights, {x.type, SYLVITE_F32});
        require_rank("x", x, 2, 2);
        require_rank("gate_up", gate_up, 3, 3);
        require_rank("down", down, 3, 3);
        require_rank("ids", ids, 2, 2);
        require_shape("down", down, {experts(), width(), stored(inner())},
                      is_4_bit() ? ", with a row for each of x's columns, and a byte for every four rows of gate_up"
                                 : ", with a row for each of x's columns");
        require_shape("gate_up", gate_up, {experts(), 2 * inner(), stored(width())},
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
        take_scales(args);
    }

    [[nodiscard]] int64_t tokens() const { return x.shape[0]; }
    [[nodiscard]] int64_t width() const { return x.shape[1]; }
    [[nodiscard]] int64_t experts() const { return down.shape[0]; }
    [[nodiscard]] int64_t inner() const { return is_4_bit() ? gate_up.shape[1] / 2 : down.shape[2]; }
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
    std::vector<WeightScales> scales; // Those of gate_up and of down, or none.

private:
    [[nodiscard]] bool is_4_bit() const { return gate_up.type == SYLVITE_U8; }
    [[nodiscard]] int64_t stored(int64_t columns) const { return is_4_bit() ? (columns + 1) / 2 : columns; }

    void take_scales(const sylvite_experts_args &args) {
        const auto refuse_if = [&](bool is_given, const char *name, const char *needs) {
            require(!is_given, name, " is given, but gate_up.type is ", TypeName{gate_up.type},
                    "; it is for weights of ", needs, " bits");
        };
        if (!is_4_bit()) {
            refuse_if(args.gate_up_zeros != nullptr, of_gate_up.zeros, "4");
            refuse_if(args.down_zeros != nullptr, of_down.zeros, "4");
            refuse_if(args.group_size != 0, "group_size", "4");
        }
        if (gate_up.type == x.type) {
            refuse_if(args.gate_up_scales != nullptr, of_gate_up.scales, "4 or 8");
            return refuse_if(args.down_scales != nullptr, of_down.scales, "4 or 8");
        }
        require_both_or_neither(of_gate_up.zeros, args.gate_up_zeros, of_down.zeros, args.down_zeros);
        constexpr size_t size = sizeof(sylvite_4bit_weight);
        scales = {WeightScales::checked(of_gate_up,
                                        {size, &gate_up, args.gate_up_scales, args.gate_up_zeros, args.group_size}, x,
                                        width()),
                  WeightScales::checked(of_down, {size, &down, args.down_scales, args.down_zeros, args.group_size}, x,
                                        inner())};
        require_type(of_down.scales, scales[1].values, {scales[0].values.type}, ", as that of gate_up_scales is");
    }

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

    const char *kind = !layer.scales.empty() ? layer.scales[0].format : args.interleaved ? "interleaved" : "halves";
    const sylvite_pipeline &pipeline =
        find_pipeline(experts_pipelines, {"experts", kind, sylvite_type_name(layer.x.type)});
    const bool has_zeros = args.gate_up_zeros != nullptr;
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
        std::vector<const void *> arguments = {&x,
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
                                               &limit};
        for (const WeightScales &scales : layer.scales)
            arguments.insert(arguments.end(), {&scales.values, &scales.zeros, &scales.shift});
        if (!layer.scales.empty()) arguments.insert(arguments.end(), {&has_zeros, &args.interleaved});
        arguments.push_back(&out);
        const Options own = allocator.for_next_piece();
        run_pipeline(pipeline, arguments.data(), &own);
    }
}

} // namespace

extern "C" sylvite_status sylvite_experts(const sylvite_experts_args *args, const sylvite_options *options) {
    return guarded(__func__, [&] { run_experts(checked_struct("args", args), options); });
}

} // namespace sylvite::runtime
