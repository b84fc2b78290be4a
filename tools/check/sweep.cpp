#include "tools/check/sweep.h"

#include "abi/text.h"

#include <algorithm>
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

sylvite_type random_fp8(std::mt19937 &random) {
    return one_of<sylvite_type>(random, {SYLVITE_E4M3, SYLVITE_E5M2});
}

/// FP8 weights and their scales, for the words of a pipeline's name.
void draw_scaled_operands(Product &p, const std::string &a_type, const std::string &scaling, std::mt19937 &random) {
    p.a_type = a_type == "fp8" ? random_fp8(random) : SYLVITE_BF16;
    p.b_type = random_fp8(random);
    p.out_type = one_of<sylvite_type>(random, {SYLVITE_BF16, SYLVITE_F16});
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

void draw_scaled_mm(Product &p, const std::vector<std::string> &words, std::mt19937 &random) {
    const std::string &bits = words.at(5);
    p.operation = Operation::scaled_mm;
    draw_scaled_operands(p, words.at(3), words.at(4), random);
    p.out_type = bits == "8" ? random_fp8(random) : bits == "32" ? SYLVITE_F32 : p.out_type;
    p.bias_type = one_of<sylvite_type>(random, {0, SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
    p.scale_result = bits == "8" && coin(random);
    p.amax = coin(random);
}

void draw_layer(Product &p, Operation operation, std::mt19937 &random) {
    p.operation = operation;
    p.bias_type = coin(random) ? p.out_type : 0;
    p.activation = static_cast<sylvite_activation>(random() % (SYLVITE_SILU + 1));
    p.residual = !p.is_gated() && coin(random);
}

void draw_gated(Product &p, const std::vector<std::string> &words, std::mt19937 &random) {
    if (words.at(3) == words.at(4)) {
        p.a_type = p.b_type = p.out_type = type_named(words.at(3));
    } else {
        draw_scaled_operands(p, words.at(3), words.at(4), random);
    }
    draw_layer(p, Operation::gated_linear, random);
}

/// What a variant's name says of it.
struct Tile {
    int64_t m = 32, n = 32, k = 16, stages = 2, cluster = 1, max_splits = 1, narrowest = 0, step = 0;

    explicit Tile(const std::string &variant) {
        std::smatch found;
        const auto number = [&](int group) { return std::stoll(found[group]); };
        if (std::regex_search(variant, found, std::regex(R"((\d+)x(\d+)x(\d+)_s(\d+))")))
            std::tie(m, n, k, stages) = std::tuple(number(1), number(2), number(3), number(4));
        if (std::regex_search(variant, found, std::regex(R"(_c(\d+)x(\d+))"))) cluster = number(1) * number(2);
        if (std::regex_search(variant, found, std::regex(R"(_split(\d+))"))) max_splits = number(1);
        if (std::regex_search(variant, found, std::regex(R"(_n(\d+)by(\d+))")))
            std::tie(narrowest, step) = std::pair(number(1), number(2));
    }
};

/// Throws if the variant would refuse the call, on a GPU of its own architecture.
void dry_run(const std::string &variant, const std::function<void(const Options &)> &call) {
    Device device;
    device.sm = std::stoi(variant.substr(std::string_view("sm_").size()));
    device.multiprocessors = 132;
    device.shared_bytes = INT32_MAX;
    Options options;
    options.variant = variant.c_str();
    options.dry_run = &device;
    call(options);
}

std::string random_split(const std::string &variant, const Tile &tile, std::mt19937 &random) {
    if (tile.max_splits == 1) return "";
    const int64_t most_in_cluster = variant.starts_with("sm_90") ? std::min(8 / tile.cluster, tile.max_splits) : 1;
    const int64_t in_cluster = std::min(one_of<int64_t>(random, {1, 2, 3, 4, 8}), most_in_cluster);
    const bool stays_in_cluster = variant.starts_with("sm_90") && variant.find("_swap") == std::string::npos;
    const int64_t across = stays_in_cluster ? 1 : one_of<int64_t>(random, {1, 1, 2, 3, 11});
    return concat("/", in_cluster, "x", std::min(across, tile.max_splits / in_cluster));
}

} // namespace

std::vector<const sylvite_pipeline *> shipped_pipelines() {
    std::vector<const sylvite_pipeline *> all;
    while (const sylvite_pipeline *next = sylvite_shipped_pipeline(static_cast<int32_t>(all.size())))
        all.push_back(next);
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
    if (words.at(1) == "scaled" || words.at(1) == "gated") {
        (words.at(1) == "scaled" ? draw_scaled_mm : draw_gated)(p, words, random);
        return p;
    }
    p.a_type = p.b_type = type_named(words.at(2));
    p.out_type = type_named(words.at(3));
    if (words.at(1) == "linear") {
        draw_layer(p, Operation::linear, random);
    } else if (m * n * k < 1 << 23) {
        p.batch = one_of<std::vector<int64_t>>(random, {{}, {}, {3}, {2, 2}});
        p.shares_b = coin(random);
    }
    return p;
}

Product product_for(const sylvite_pipeline *pipeline, const std::string &variant, int64_t m, int64_t n, int64_t k,
                    std::mt19937 &random) {
    for (int tries = 0;; tries++) {
        Product product = random_product(pipeline, m, n, k, random);
        product.fast_accum = variant.find("_fast") != std::string::npos;
        try {
            if (variant != "cpu")
                dry_run(variant, [&](const Options &dry) { call(product, imaginary_operands(product), dry); });
            return product;
        } catch (const Error &) { // The variant's condition is not met.
            if (tries == 5000) throw;
        }
    }
}

bool is_product(const sylvite_pipeline *pipeline) {
    const std::string word = words_of(pipeline).at(1);
    return word == "matmul" || word == "linear" || word == "scaled" || word == "gated";
}

std::vector<std::string> variant_names(const sylvite_pipeline *pipeline) {
    std::vector<std::string> names = {"cpu"};
    for (const sylvite_variant &variant : variants_of(pipeline))
        if (std::ranges::count(names, variant.name) == 0) names.emplace_back(variant.name);
    return names;
}

RowCase random_row_case(const sylvite_pipeline *pipeline, int64_t rows, int64_t columns, std::mt19937 &random) {
    using Op = RowOperation;
    const std::vector<std::string> words = words_of(pipeline);
    const auto has = [&](const char *word) { return std::ranges::count(words, word) > 0; };
    const sylvite_type fp8 = random_fp8(random);
    RowCase c;
    std::tie(c.rows, c.columns, c.other) = std::tuple(rows, columns, fp8);
    c.type = has("8") ? fp8 : has("32") ? SYLVITE_F32 : one_of<sylvite_type>(random, {SYLVITE_BF16, SYLVITE_F16});
    c.layout = coin(random) ? Layout{.align = 1} : random_layout(random, random() % 6 == 0);
    c.out_layout = random() % 4 > 0 ? c.layout : random_layout(random, random() % 6 == 0);
    c.operation = has("reduce")       ? Op::reduce
                  : has("softmax")    ? one_of(random, {Op::softmax, Op::log_softmax})
                  : has("entropy")    ? Op::cross_entropy
                  : has("dequantize") ? Op::dequantize
                  : has("quantize")   ? (has("rms") ? Op::rms_norm_quantize : Op::quantize)
                                      : (has("rms") ? Op::rms_norm : Op::layer_norm);
    c.weight = has("norm") && random() % 4 > 0;
    c.bias = has("norm") && !has("quantize") && coin(random);
    c.residual = has("residual");
    c.granularity = has("dequantize")
                        ? one_of<int>(random, {SYLVITE_BY_TENSOR, SYLVITE_BY_ROW, SYLVITE_BY_1X128, SYLVITE_BY_128X128})
                    : has("tensor")  ? SYLVITE_BY_TENSOR
                    : has("1x128")   ? SYLVITE_BY_1X128
                    : has("128x128") ? SYLVITE_BY_128X128
                                     : SYLVITE_BY_ROW;
    if (has("softmax") || has("reduce")) c.along = one_of(random, {Along::rows, Along::rows, Along::columns});
    if (c.along == Along::columns && coin(random)) std::swap(c.rows, c.columns);
    if (has("reduce")) {
        c.along = random() % 4 == 0 ? Along::everything : c.along;
        c.reduction = has("sum") ? one_of<int>(random, {SYLVITE_SUM, SYLVITE_MEAN})
                                 : one_of<int>(random, {SYLVITE_MAX, SYLVITE_MIN, SYLVITE_AMAX});
        c.other = one_of<sylvite_type>(random, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32, SYLVITE_F32});
    }
    return c;
}

namespace {

std::string try_product(const sylvite_pipeline *pipeline, const std::string &variant, int turn, std::mt19937 &random) {
    Tile tile(variant);
    const int64_t widest = tile.n;
    std::string forced = variant + random_split(variant, tile, random);
    if (tile.narrowest > 0) {
        if (turn % 3 != 2)
            tile.n -= tile.step * (1 + static_cast<int64_t>(random() % ((tile.n - tile.narrowest) / tile.step)));
        forced += concat("/w", tile.n);
    }
    const bool is_narrowed = tile.n < widest;
    if (words_of(pipeline).at(1) == "gated") tile.n /= 2;
    const auto around = [&](int64_t edge, int step) {
        const std::array<int64_t, 7> sizes = {2 * edge + 1, edge, edge - 1, 1, edge + 1, 2 * edge, edge + 16};
        return sizes.at(step % sizes.size());
    };
    int64_t m = around(tile.m, turn), n = around(tile.n, turn + turn / 7), k = around(tile.k, turn + 2 * (turn / 7));
    if (turn % 4 == 0) k += tile.k * (tile.stages + 1); // Round the ring of stages.
    if (turn == 9) k = 0;
    if (is_narrowed && k == 1) k = 2; // One column may count as transposed, which never narrows.
    // More than two tiles for every block of a persistent kernel, with few elements.
    if (turn == 5 && variant != "cpu") std::tie(m, n, k) = std::tuple(3, tile.n * 290 + 8, tile.k + 16);
    Product product = product_for(pipeline, forced, m, n, k, random);
    if (is_narrowed) product.a_layout.transposed = product.b_layout.transposed = false;
    Options options;
    options.variant = forced.c_str();
    const std::string wrong = verify(product, variant == "cpu" ? SYLVITE_HOST : SYLVITE_DEVICE, options, random());
    return wrong.empty() ? "" : concat(forced, ": ", wrong);
}

/// Widths lie round those at which a row outgrows a vector, a warp, a block and a cluster.
std::string try_rows(const sylvite_pipeline *pipeline, const std::string &variant, int turn, std::mt19937 &random) {
    static const std::regex unsuited("can't take these rows|under the condition");
    Options options;
    options.variant = variant.c_str();
    for (int tries = 0;; tries++) {
        constexpr std::array<int64_t, 7> edges = {1024, 8, 32768, 128, 16384, 256, 65536};
        const int64_t columns =
            (tries < 200 ? edges.at(turn % edges.size()) : 512) + one_of<int64_t>(random, {-7, -1, 0, 0, 1, 16, 133});
        const int64_t rows = std::min(one_of<int64_t>(random, {1, 3, 33, 129, 300, 2000}), 200000 / columns);
        const RowCase row_case = random_row_case(pipeline, rows, columns, random);
        try {
            ImaginaryMemory memory; // Most cases that the variant refuses are found out here, which is quicker.
            if (variant != "cpu")
                dry_run(variant, [&](const Options &dry) {
                    call(row_case,
                         make_tensors(row_case,
                                      [&](Role, const auto &...description) { return memory.place(description...); }),
                         dry);
                });
            return verify(row_case, variant == "cpu" ? SYLVITE_HOST : SYLVITE_DEVICE, options, random());
        } catch (const Error &error) {
            if (!std::regex_search(error.what(), unsuited) || tries == 2000) throw;
        }
    }
}

} // namespace

Sweep sweep_variant(const sylvite_pipeline *pipeline, const std::string &variant, int cases) {
    std::seed_seq seed(variant.begin(), variant.end());
    std::mt19937 random(seed);
    for (int turn = 0; turn < cases; turn++) {
        try {
            const std::string wrong = (is_product(pipeline) ? try_product : try_rows)(pipeline, variant, turn, random);
            if (!wrong.empty()) return {true, wrong};
        } catch (const Error &error) {
            const bool is_for_other_gpus = error.status() == SYLVITE_UNSUPPORTED &&
                                           std::string_view(error.what()).find("this device") != std::string_view::npos;
            return {!is_for_other_gpus, is_for_other_gpus ? "" : concat("case ", turn, ": ", error.what())};
        }
    }
    return {};
}

} // namespace sylvite::oracle
