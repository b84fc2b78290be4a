// The model's settings, from config.json. One that would change the result, and that is not implemented, is refused.
#pragma once
#include "require.h"

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>
#include <numbers>
#include <set>

using Json = nlohmann::json;
using Path = std::filesystem::path;

/// `where` names the text in messages.
inline Json parse_object(auto &&text, const std::string &where) try {
    // The library recurses as it copies and prints.
    const auto is_shallow = [&](int depth, Json::parse_event_t, const Json &) {
        require(depth < 64, where, " is nested too deeply");
        return true;
    };
    Json json = Json::parse(text, is_shallow);
    require(json.is_object(), where, " must hold a JSON object");
    return json;
} catch (const Json::exception &error) {
    const std::string reason = error.what(); // Its end may quote bytes that are no text.
    throw std::runtime_error(where + " is not whole JSON in UTF-8: " + reason.substr(0, reason.find("; last read")));
}

inline Json read_object(const Path &path) {
    std::ifstream file(path);
    require(file && std::filesystem::is_regular_file(path), path.string(), " can't be opened");
    return parse_object(file, path.string());
}

class Config {
    Json json_;

public:
    bool normalises_heads, ties_head, renormalises_experts;
    int64_t layers, width, vocabulary, most_positions, heads, kv_heads, head_size, inner;
    int64_t experts = 0, chosen_experts = 0, expert_inner = 0;
    float eps;
    std::vector<float> frequencies; // For each pair of a head's elements, in turns a position.
    std::set<int> end_tokens;

    explicit Config(const Path &folder) : json_(read_object(folder / "config.json")) {
        const Json type = get("/model_type");
        require(type == "llama" || type == "qwen3" || type == "qwen3_moe", "config.json: model_type is ", type,
                ", but must be llama, qwen3 or qwen3_moe");
        allow("/hidden_act", {"silu", "swish"});
        for (const char *key : {"/attention_bias", "/mlp_bias", "/use_sliding_window"}) allow(key, {false});
        for (size_t i = 0; i < get("/layer_types").size(); i++)
            allow("/layer_types/" + std::to_string(i), {"full_attention"});
        allow("/is_causal", {true});
        allow("/quantization_config/quant_method", {"fp8", "fbgemm_fp8", "compressed-tensors"});
        allow("/quantization_config/format", {"float-quantized", "naive-quantized"});
        allow("/quantization_config/transform_config", {Json::object()});
        allow("/quantization_config/weight_block_size", {Json::array({128, 128})});

        normalises_heads = type != "llama";
        ties_head = flag("/tie_word_embeddings");
        renormalises_experts = flag("/norm_topk_prob");
        layers = size("/num_hidden_layers", 1024);
        width = size("/hidden_size", 1 << 16);
        vocabulary = size("/vocab_size", 1 << 22);
        most_positions = size("/max_position_embeddings", 1 << 24, normalises_heads ? 32768 : 2048);
        heads = size("/num_attention_heads", 1024);
        kv_heads = size("/num_key_value_heads", heads, heads);
        head_size = size("/head_dim", normalises_heads ? 128 : 256, type == "qwen3" ? 128 : width / heads);
        inner = size("/intermediate_size", 1 << 20);
        eps = number("/rms_norm_eps", 1e-6);
        require(heads % kv_heads == 0, "config.json: num_key_value_heads is ", kv_heads, ", but must divide ", heads);
        require(head_size % 8 == 0, "config.json: head_dim is ", head_size, ", but must be a multiple of 8");
        if (type == "qwen3_moe") {
            experts = size(get("/num_experts").is_null() ? "/num_local_experts" : "/num_experts", 1024);
            chosen_experts = size("/num_experts_per_tok", std::min<int64_t>(experts, 8));
            expert_inner = size("/moe_intermediate_size", 1 << 20);
        }
        read_rope(get("/rope_scaling").empty() ? "/rope_parameters" : "/rope_scaling");
        add_end_tokens(get("/eos_token_id"));
        if (const Path more = folder / "generation_config.json"; std::filesystem::exists(more))
            add_end_tokens(read_object(more)["eos_token_id"]);
    }

    [[nodiscard]] bool has_experts(int64_t layer) const {
        const Json dense = get("/mlp_only_layers");
        return experts > 0 && (layer + 1) % size("/decoder_sparse_step", 1024, 1) == 0 &&
               std::count(dense.begin(), dense.end(), layer) == 0;
    }

private:
    [[nodiscard]] Json get(const std::string &key, const Json &otherwise = {}) const {
        const Json::json_pointer place(key);
        return json_.contains(place) && !json_[place].is_null() ? json_[place] : otherwise;
    }
    static void expect(bool holds, const std::string &key, const Json &value, const auto &...rule) {
        require(holds, "config.json: ", key.substr(1), " is ", value.is_null() ? "missing" : value.dump(), ", but ",
                rule...);
    }
    void allow(const std::string &key, const std::vector<Json> &known) const {
        expect(std::ranges::count(known, get(key, known[0])) > 0, key, get(key), "only ", Json(known),
               " is implemented");
    }
    [[nodiscard]] bool flag(const std::string &key) const {
        expect(get(key, false).is_boolean(), key, get(key), "must be true or false");
        return get(key, false);
    }
    [[nodiscard]] int64_t size(const std::string &key, int64_t most, const Json &otherwise = {}) const {
        const Json value = get(key, otherwise);
        expect(value.is_number_integer() && value >= 1 && value <= most, key, value, "must be an integer from 1 to ",
               most);
        return value;
    }
    [[nodiscard]] double number(const std::string &key, const Json &otherwise = {}) const {
        const Json value = get(key, otherwise);
        expect(value.is_number() && value > 0, key, value, "must be a number above 0");
        return value;
    }

    void read_rope(const std::string &rope) {
        expect(get(rope, Json::object()).is_object(), rope, get(rope), "must be an object");
        const std::string kind = rope + (get(rope + "/rope_type").is_null() ? "/type" : "/rope_type");
        allow(kind, {"default", "llama3"});
        for (const std::string &within : {rope, std::string()}) allow(within + "/partial_rotary_factor", {1});
        const double theta = number(rope + "/rope_theta", number("/rope_theta", 10000));
        for (int64_t i = 0; i < head_size; i += 2) {
            double frequency =
                std::pow(theta, -static_cast<double>(i) / static_cast<double>(head_size)) / (2 * std::numbers::pi);
            if (get(kind) == "llama3") { // Slow pairs are slowed further, by their turns in the original context.
                const double low = number(rope + "/low_freq_factor"), high = number(rope + "/high_freq_factor");
                expect(high > low, rope + "/high_freq_factor", high, "must be above low_freq_factor");
                const double turns = number(rope + "/original_max_position_embeddings") * frequency;
                frequency *=
                    std::lerp(1 / number(rope + "/factor"), 1.0, std::clamp((turns - low) / (high - low), 0.0, 1.0));
            }
            frequencies.push_back(static_cast<float>(frequency));
        }
    }

    void add_end_tokens(const Json &one_or_more) {
        for (const Json &token : one_or_more) {
            require(token.is_number_integer(), "eos_token_id is ", one_or_more,
                    ", but must be a token or a list of them");
            end_tokens.insert(token.get<int>());
        }
    }
};
