// The model's weights and its cache, and the kernels of one step.
#pragma once
#include "kernels.h"
#include "weights.h"

constexpr int64_t page_slots = 32;

/// The most of each that a run has at once.
struct Capacity {
    int64_t rows, sequences, sequence_pages, pages;
};

/// What a step reads. A row is a token, and each sequence's rows are together.
struct Step {
    Tensor tokens, positions, slots;              // For each row.
    Tensor last_rows, lengths, seeds, page_table; // For each sequence.
    Tensor first_rows;                            // Likewise, and then the number of rows.
};

class Model {
public:
    Model(const Config &config, Checkpoint &checkpoint, Machine &machine, Format format, const Capacity &capacity)
        : config_(config), checkpoint_(checkpoint), machine_(machine), capacity_(capacity), format_(format) {
        for (int64_t i = 0; i < config.layers; i++) layers_.push_back(load_layer(i));
        std::vector<float> frequencies(qkv_width_ / 2);
        for (int64_t head = 0; head < config.heads + config.kv_heads; head++)
            std::ranges::copy(config.frequencies, &frequencies[head * head_pitch_ / 2]);
        machine.write(frequencies_, frequencies.data());
        checkpoint.require_all_taken();
    }

    /// Queues the kernels that put each row in the cache, and choose each sequence's next token.
    void run(const Step &step, float temperature) const {
        const int64_t rows = step.tokens.shape[0], sequences = step.lengths.shape[0];
        // No kernel may write what it reads, so two streams take turns.
        const Stream even = streams_[0].first(rows), odd = streams_[1].first(rows);
        start(embedding_, step.tokens, layers_[0].attention_gain, even);
        for (size_t i = 0; i < layers_.size(); i++) {
            attend(layers_[i], step, even, odd);
            const Tensor &gain = i + 1 < layers_.size() ? layers_[i + 1].attention_gain : final_gain_;
            if (layers_[i].router) {
                add_experts(layers_[i], odd, gain, even);
            } else {
                add_mlp(layers_[i], odd, gain, even);
            }
        }
        // Only a sequence's last row needs logits.
        const Stream last = rows == sequences ? even : odd.first(sequences);
        if (rows != sequences) start(even.values, step.last_rows, final_gain_, last);
        const Tensor own_logits = slice(logits, 0, 0, sequences), own_tokens = slice(next_tokens, 0, 0, sequences);
        project(logits_kernels, last, head_, own_logits);
        call(sample, own_logits, step.seeds, temperature, own_tokens);
    }

private:
    static constexpr std::array qkv_kernels = {qkv_bf16, qkv_fp8, qkv_fp8_blocks, qkv_int4};
    static constexpr std::array normalised_qkv_kernels = {normalised_qkv_bf16, normalised_qkv_fp8,
                                                          normalised_qkv_fp8_blocks, normalised_qkv_int4};
    static constexpr std::array gated_kernels = {gated_bf16, gated_fp8, gated_fp8_blocks, gated_int4};
    static constexpr std::array residual_kernels = {residual_bf16, residual_fp8, residual_fp8_blocks, residual_int4};
    static constexpr std::array logits_kernels = {logits_bf16, logits_fp8, logits_fp8_blocks, logits_int4};
    static constexpr std::array experts_kernels = {experts_bf16, experts_fp8, experts_fp8_blocks, experts_int4};
    static constexpr int64_t block = 64;             // As in generators/formulas.h.
    static constexpr int64_t most_short_keys = 4096; // With more, the library's attention is as quick.

    /// The residual stream, and what the next norm needs of it.
    struct Stream {
        Tensor values, gained, squares;

        [[nodiscard]] Stream first(int64_t rows) const {
            return {slice(values, 0, 0, rows), slice(gained, 0, 0, rows), slice(squares, 0, 0, rows)};
        }
    };

    struct Layer {
        Tensor attention_gain, mlp_gain, head_gains;
        Tensor cache; // A slot has each KV head's key, and then each one's value.
        Matrix qkv, output, gate_up, down;
        std::optional<Matrix> router;
    };

    /// A generated function takes tensors by their addresses.
    static const sylvite_tensor *in_c(const Tensor &tensor) { return &tensor; }
    static auto in_c(auto scalar) { return scalar; }
    void call(auto kernel, const auto &...arguments) const {
        sylvite::check(kernel(in_c(arguments)..., &machine_.options));
    }
    [[nodiscard]] Tensor unpadded(const Tensor &rows) const { return slice(rows, 1, 0, config_.width); }

    void start(const Tensor &table, const Tensor &rows, const Tensor &gain, const Stream &to) const {
        call(embed, table, rows, gain, to.values, to.gained, to.squares);
    }
    void project(const auto &kernels, const Stream &from, const Matrix &weight, const Tensor &to) const {
        call(kernels[weight.kernel()], unpadded(from.gained), from.squares, config_.eps, weight.codes, weight.scales,
             to);
    }
    void add_product(const Tensor &x, const Matrix &weight, const Stream &from, const Tensor &gain,
                     const Stream &to) const {
        call(residual_kernels[weight.kernel()], x, from.values, weight.codes, weight.scales, gain, to.values, to.gained,
             to.squares);
    }

    void attend(const Layer &layer, const Step &step, const Stream &from, const Stream &to) const {
        const int64_t rows = step.tokens.shape[0], size = config_.head_size;
        const Tensor qkv = slice(qkv_, 0, 0, rows), mixed = slice(mixed_, 0, 0, rows);
        call((config_.normalises_heads ? normalised_qkv_kernels : qkv_kernels)[layer.qkv.kernel()],
             unpadded(from.gained), from.squares, config_.eps, step.positions, step.slots, frequencies_,
             layer.head_gains, static_cast<int>(size), layer.qkv.codes, layer.qkv.scales, qkv, layer.cache);

        const auto heads = [&](const Tensor &all, int64_t first, int64_t count) {
            return slice(slice(split(all, 1, head_pitch_), 1, first, count), 2, 0, size);
        };
        const int64_t kv_heads = config_.kv_heads, sequences = step.lengths.shape[0];
        const Tensor q = heads(qkv, 0, config_.heads), out = split(mixed, 1, size);
        const Tensor pages = split(heads(layer.cache, 0, 2 * kv_heads), 0, page_slots);
        const bool is_short = rows == sequences && rows * step.page_table.shape[1] * page_slots <= most_short_keys;
        if (is_short && (size == 64 || size == 128) && config_.heads / kv_heads % 4 == 0) {
            call(size == 64 ? short_attention_64 : short_attention_128, q, pages, step.page_table, step.lengths, out);
        } else {
            sylvite::PagedAttentionExtras extras;
            if (rows != sequences) extras.query_offsets = step.first_rows;
            sylvite::paged_attention(q, slice(pages, 2, 0, kv_heads), slice(pages, 2, kv_heads, kv_heads),
                                     step.page_table, step.lengths, out, extras, machine_.options);
        }
        add_product(mixed, layer.output, from, layer.mlp_gain, to);
    }

    void add_mlp(const Layer &layer, const Stream &from, const Tensor &gain, const Stream &to) const {
        const Tensor hidden = slice(hidden_, 0, 0, from.values.shape[0]);
        project(gated_kernels, from, layer.gate_up, hidden);
        add_product(hidden, layer.down, from, gain, to);
    }

    void add_experts(const Layer &layer, const Stream &from, const Tensor &gain, const Stream &to) const {
        const int64_t rows = from.values.shape[0], chosen = config_.chosen_experts, inner = config_.expert_inner;
        const Tensor scores = slice(scores_, 0, 0, rows), ids = slice(ids_, 0, 0, rows * chosen);
        const Tensor shares = slice(shares_, 0, 0, rows);
        project(logits_kernels, from, *layer.router, scores);
        sylvite::route(scores, split(ids, 0, chosen), shares, {false, config_.renormalises_experts}, machine_.options);
        call(experts_kernels[layer.down.kernel()], unpadded(from.gained), from.squares, config_.eps, ids, shares,
             from.values, split(layer.gate_up.codes, 0, 2 * inner), split(layer.gate_up.scales, 0, 2 * inner),
             split(layer.down.codes, 0, padded_), split(layer.down.scales, 0, padded_), gain, to.values, to.gained,
             to.squares);
    }

    /// Queries and keys are reordered alike, which leaves their products as they are: the two halves of each head
    /// alternate, so that a pair that rotates together lies together.
    Matrix load_qkv(const std::string &name) {
        const int64_t size = config_.head_size;
        std::vector<Rows> parts;
        int64_t place = 0;
        for (const std::string projection : {"q_proj", "k_proj", "v_proj"}) {
            const int64_t heads = projection == "q_proj" ? config_.heads : config_.kv_heads;
            const int64_t ways = projection == "v_proj" ? 1 : 2;
            for (int64_t head = 0; head < heads; head++, place += head_pitch_)
                for (int64_t way = 0; way < ways; way++)
                    parts.push_back({name + projection, heads * size, place + way, head * size + way * size / 2,
                                     size / ways, ways});
        }
        return loader_.matrix(parts, qkv_width_, config_.width, format_);
    }

    /// For each column of the product, in that order.
    Tensor load_head_gains(const std::string &name) {
        const int64_t size = config_.head_size;
        std::vector<float> values(qkv_width_, 1);
        for (int64_t head = 0; config_.normalises_heads && head < config_.heads + config_.kv_heads; head++) {
            const StoredTensor gain =
                checkpoint_.take(name + (head < config_.heads ? "q" : "k") + "_norm.weight", {size});
            for (int64_t i = 0; i < size; i++) values[head * head_pitch_ + i] = gain[i % 2 * size / 2 + i / 2];
        }
        const Tensor gains = machine_.allocate(SYLVITE_F32, {qkv_width_});
        machine_.write(gains, values.data());
        return gains;
    }

    Layer load_layer(int64_t index) {
        const std::string name = "model.layers." + std::to_string(index) + ".";
        const bool has_experts = config_.has_experts(index);
        const int64_t width = config_.width, inner = has_experts ? config_.expert_inner : config_.inner;
        const int64_t count = has_experts ? config_.experts : 1;
        std::vector<Rows> gate_up, down;
        for (int64_t i = 0; i < count; i++) {
            const std::string mlp = name + (has_experts ? "mlp.experts." + std::to_string(i) : "mlp");
            gate_up.push_back({mlp + ".gate_proj", inner, 2 * i * inner});
            gate_up.push_back({mlp + ".up_proj", inner, (2 * i + 1) * inner});
            down.push_back({mlp + ".down_proj", width, i * padded_});
        }
        Layer layer{loader_.gain(name + "input_layernorm", width, padded_),
                    loader_.gain(name + "post_attention_layernorm", width, padded_),
                    load_head_gains(name + "self_attn."),
                    machine_.allocate(SYLVITE_BF16, {capacity_.pages * page_slots, 2 * config_.kv_heads * head_pitch_}),
                    load_qkv(name + "self_attn."),
                    loader_.matrix({{name + "self_attn.o_proj", width, 0}}, padded_, mixed_.shape[1], format_),
                    loader_.matrix(gate_up, count * 2 * inner, width, format_),
                    loader_.matrix(down, count * padded_, inner, format_),
                    {}};
        if (has_experts) layer.router = loader_.matrix({{name + "mlp.gate", count, 0}}, count, width, Format::bf16);
        require(!has_experts || layer.gate_up.format == layer.down.format, name, "mlp's experts must have one format");
        return layer;
    }

    /// A tied head stays in BF16, and four bits would cost another too much.
    Matrix load_head() {
        const int64_t rows = config_.vocabulary;
        if (config_.ties_head && !checkpoint_.has("lm_head.weight"))
            return {Format::bf16, unpadded(embedding_), machine_.allocate(SYLVITE_F32, {rows, 0})};
        return loader_.matrix({{"lm_head", rows, 0}}, rows, config_.width,
                              format_ == Format::bf16 ? Format::bf16 : Format::fp8);
    }

    Tensor for_rows(sylvite_type type, int64_t columns) { return machine_.allocate(type, {capacity_.rows, columns}); }
    Stream make_stream() {
        return {for_rows(SYLVITE_BF16, padded_), for_rows(SYLVITE_BF16, padded_),
                for_rows(SYLVITE_F32, padded_ / block)};
    }

    const Config &config_;
    Checkpoint &checkpoint_;
    Machine &machine_;
    const Capacity capacity_;
    const Format format_;
    const int64_t padded_ = round_up(config_.width, block);
    const int64_t head_pitch_ = config_.normalises_heads ? 128 : config_.head_size;
    const int64_t qkv_width_ = (config_.heads + 2 * config_.kv_heads) * head_pitch_;

    WeightLoader loader_{checkpoint_, machine_};
    const Tensor embedding_ = loader_.table("model.embed_tokens", config_.vocabulary, config_.width, padded_);
    const Tensor final_gain_ = loader_.gain("model.norm", config_.width, padded_);
    const Tensor frequencies_ = machine_.allocate(SYLVITE_F32, {qkv_width_ / 2});
    const Matrix head_ = load_head();
    std::vector<Layer> layers_;

    const std::array<Stream, 2> streams_ = {make_stream(), make_stream()};
    const Tensor qkv_ = for_rows(SYLVITE_BF16, qkv_width_), hidden_ = for_rows(SYLVITE_BF16, config_.inner);
    const Tensor mixed_ = for_rows(SYLVITE_BF16, config_.heads *config_.head_size);
    const Tensor scores_ = for_rows(SYLVITE_F32, config_.experts),
                 shares_ = for_rows(SYLVITE_F32, config_.chosen_experts);
    const Tensor ids_ = machine_.allocate(SYLVITE_I32, {capacity_.rows * config_.chosen_experts});

public:
    // What a step gives, for each sequence.
    const Tensor logits = machine_.allocate(SYLVITE_F32, {capacity_.sequences, config_.vocabulary});
    const Tensor next_tokens = machine_.allocate(SYLVITE_I32, {capacity_.sequences});
};
