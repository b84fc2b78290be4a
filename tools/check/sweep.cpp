#include "tools/check/sweep.h"

#include "abi/text.h"

#include <regex>

namespace sylvite::oracle {
namespace {

template <class T>
T one_of(std::mt19937 &random, std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
}

bool coin(std::mt19937 &random) {
    return random() % 2 == 0;
}

/// Mostly one that the kernels read directly.
Layout random_layout(std::mt19937 &random, bool transposed) {
    Layout layout{.transposed = transposed};
    switch (random() % 12) {
    case 0: layout.align = 1; break;
    case 1: layout.offset = 1; break;
    case 2: layout.gap = one_of(random, {1, 4, 32}); break;
    case 3: (coin(random) ? layout.step : layout.gap) = 2; break;
    case 4: layout.reversed = coin(random); break;
    default: break;
    }
    return layout;
}

std::vector<std::string> words_of(const sylvite_pipeline *pipeline) {
    std::vector<std::string> words;
    std::istringstream name(sylvite_pipeline_name(pipeline));
    for (std::string word; std::getline(name, word, '_');) words.push_back(word);
    return words;
}

sylvite_type type_named(const std::string &name) {
    sylvite_type type = SYLVITE_BF16;
    while (name != sylvite_type_name(type)) type++;
    return type;
}

void draw_scaled_mm(Product &p, const std::vector<std::string> &words, std::mt19937 &random) {
    const std::string &scaling = words.at(4), &bits = words.at(5);
    const auto fp8 = [&] { return one_of<sylvite_type>(random, {SYLVITE_E4M3, SYLVITE_E5M2}); };
    p.operation = Operation::scaled_mm;
    p.a_type = words.at(3) == "fp8" ? fp8() : SYLVITE_BF16;
    p.b_type = fp8();
    p.out_type = bits == "8" ? fp8() : bits == "32" ? SYLVITE_F32 : one_of<sylvite_type>(random, {SYLVITE_BF16, SYLVITE_F16});
    p.bias_type = one_of<sylvite_type>(random, {0, SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
    p.scale_result = bits == "8" && coin(random);
    p.amax = coin(random);
    p.scale_a = one_of(random, {Scale::none, Scale::tensor, Scale::row});
    p.scale_b = one_of(random, {Scale::none, Scale::tensor, Scale::row});
    if (scaling == "rows") return;

    // Smaller sizes would make these scales those of another pipeline.
    while (p.k <= 128) p.k += 128;
    p.n = std::max<int64_t>(p.n, 2);
    p.scale_a = one_of(random, {Scale::block_1x128, Scale::block_1x128, Scale::block_128x128, p.scale_a});
    const bool in_blocks = scaling == "blocks" || (p.a_type == SYLVITE_BF16 && coin(random));
    p.scale_b = in_blocks ? Scale::block_128x128 : Scale::block_1x128;
}

/// What a variant's name says of it.
struct Tile {
    int64_t m = 32, n = 32, k = 16, stages = 2, cluster = 1, max_splits = 1;

    explicit Tile(const std::string &variant) {
        std::smatch found;
        const auto number = [&](int group) { return std::stoll(found[group]); };
        if (std::regex_search(variant, found, std::regex(R"((\d+)x(\d+)x(\d+)_s(\d+))")))
            std::tie(m, n, k, stages) = std::tuple(number(1), number(2), number(3), number(4));
        if (std::regex_search(variant, found, std::regex(R"(_c(\d+)x(\d+))"))) cluster = number(1) * number(2);
        if (std::regex_search(variant, found, std::regex(R"(_split(\d+))"))) max_splits = number(1);
    }
};

std::string random_split(const std::string &variant, const Tile &tile, std::mt19937 &random) {
    if (tile.max_splits == 1) return "";
    const int64_t most_in_cluster = variant.starts_with("sm_90") ? std::min(8 / tile.cluster, tile.max_splits) : 1;
    const int64_t in_cluster = std::min(one_of<int64_t>(random, {1, 2, 3, 4, 8}), most_in_cluster);
    return concat("/", in_cluster, "x", std::min(one_of<int64_t>(random, {1, 1, 2, 3}), tile.max_splits / in_cluster));
}

} // namespace

std::vector<const sylvite_pipeline *> shipped_pipelines() {
    std::vector<const sylvite_pipeline *> all;
    while (const sylvite_pipeline *next = sylvite_shipped_pipeline(static_cast<int32_t>(all.size()))) all.push_back(next);
    return all;
}

std::vector<sylvite_variant> variants_of(const sylvite_pipeline *pipeline) {
    std::vector<sylvite_variant> all(sylvite_variant_count(pipeline), Sized<sylvite_variant>());
    for (int32_t i = 0; i < std::ssize(all); i++) check(sylvite_get_variant(pipeline, i, &all[i]));
    return all;
}

Product random_product(const sylvite_pipeline *pipeline, int64_t m, int64_t n, int64_t k, std::mt19937 &random) {
    const std::vector<std::string> words = words_of(pipeline);
    Product p;
    std::tie(p.m, p.n, p.k) = std::tuple(m, n, k);
    p.a_layout = random_layout(random, coin(random));
    p.b_layout = random_layout(random, coin(random));
    p.out_layout = random_layout(random, random() % 8 == 0);
    p.side_layout = random_layout(random, random() % 3 == 0);
    if (words.at(1) == "scaled") {
        draw_scaled_mm(p, words, random);
        return p;
    }
    p.a_type = p.b_type = type_named(words.at(2));
    p.out_type = type_named(words.at(3));
    if (words.at(1) == "linear") {
        p.operation = Operation::linear;
        p.bias_type = coin(random) ? p.out_type : 0;
        p.activation = static_cast<sylvite_activation>(random() % (SYLVITE_SILU + 1));
        p.residual = coin(random);
    } else if (m * n * k < 1 << 23) {
        p.batch = one_of<std::vector<int64_t>>(random, {{}, {}, {3}, {2, 2}});
        p.shares_b = coin(random);
    }
    return p;
}

Product product_for(const sylvite_pipeline *pipeline, const std::string &variant, int64_t m, int64_t n, int64_t k, std::mt19937 &random) {
    Device device;
    device.sm = variant == "cpu" ? 0 : std::stoi(variant.substr(std::string_view("sm_").size()));
    device.multiprocessors = 1;
    device.shared_bytes = INT32_MAX;
    Options options;
    options.variant = variant.c_str();
    options.dry_run = &device;
    for (int tries = 0;; tries++) {
        Product product = random_product(pipeline, m, n, k, random);
        product.fast_accum = variant.find("_fast") != std::string::npos;
        try {
            if (variant != "cpu") call(product, imaginary_operands(product), options);
            return product;
        } catch (const Error &) { // The variant's condition is not met.
            if (tries == 1000) throw;
        }
    }
}

Sweep sweep_variant(const sylvite_pipeline *pipeline, const std::string &variant, int cases) {
    const Tile tile(variant);
    std::seed_seq seed(variant.begin(), variant.end());
    std::mt19937 random(seed);
    const auto around = [&](int64_t edge, int turn) {
        const std::array<int64_t, 7> sizes = {2 * edge + 1, edge, edge - 1, 1, edge + 1, 2 * edge, edge + 16};
        return sizes.at(turn % sizes.size());
    };
    for (int i = 0; i < cases; i++) {
        int64_t m = around(tile.m, i), n = around(tile.n, i + i / 7), k = around(tile.k, i + 2 * (i / 7));
        if (i % 4 == 0) k += tile.k * (tile.stages + 1); // Round the ring of stages.
        if (i == 9) k = 0;
        // More than two tiles for every block of a persistent kernel, with few elements.
        if (i == 5 && variant != "cpu") std::tie(m, n, k) = std::tuple(3, tile.n * 290 + 8, tile.k + 16);
        const Product product = product_for(pipeline, variant, m, n, k, random);
        const std::string forced = variant + random_split(variant, tile, random);
        Options options;
        options.variant = forced.c_str();
        try {
            const std::string wrong = verify(product, variant == "cpu" ? SYLVITE_HOST : SYLVITE_DEVICE, options, random());
            if (!wrong.empty()) return {true, concat(forced, ": ", wrong)};
        } catch (const Error &error) {
            if (error.status() == SYLVITE_UNSUPPORTED && i == 0) return {false, ""};
            return {true, concat(forced, ": ", error.what(), " in ", describe(product))};
        }
    }
    return {};
}

} // namespace sylvite::oracle
