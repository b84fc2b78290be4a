#include "tools/bench/drawing.h"

#include "abi/text.h"
#include "planning/arithmetic.h"
#include "tools/bench/open_models.h"

#include <random>

namespace sylvite::bench {
namespace {

struct Band {
    int64_t least, most;

    [[nodiscard]] std::string name() const { return concat(least, "-", most); }
};

constexpr auto token_bands = std::to_array<Band>({{1, 128}, {129, 512}, {513, 1536}, {1537, 8192}});
constexpr auto width_bands = std::to_array<Band>({{32, 256}, {257, 2048}, {2049, 16384}, {16385, 262144}});

struct Weight {
    int64_t outputs, inputs;
};

std::array<Weight, 5> weights_of(const OpenModel &model) {
    return {{{(model.heads + 2 * model.kv_heads) * model.head_size, model.width},
             {model.width, model.heads * model.head_size},
             {model.inner_projections * model.inner_width, model.width},
             {model.width, model.inner_width},
             {model.vocabulary, model.width}}};
}

/// It uses no standard distribution, since those differ between libraries, and a seed must give the same shapes.
class Dice {
public:
    explicit Dice(unsigned seed) : random_(seed) {}

    template <class Items>
    auto one_of(const Items &items) {
        return items[random_() % items.size()];
    }

    int64_t multiple_in(const Band &band, int64_t step) {
        const int64_t first = planning::divide_up(band.least, step), last = band.most / step;
        return step * (first + static_cast<int64_t>(random_() % (last - first + 1)));
    }

private:
    std::mt19937_64 random_;
};

tools::Shape draw_product(const Band &band, const Drawing &drawing, Dice &dice) {
    constexpr int most_tries = 100000;
    for (int tries = 0; tries < most_tries; tries++) {
        const int64_t tokens = dice.multiple_in(band, drawing.step);
        const Weight weight = dice.one_of(weights_of(dice.one_of(open_models)));
        tools::Shape shape = drawing.tokens_along_k ? tools::Shape{"", weight.outputs, weight.inputs, tokens}
                                                    : tools::Shape{"", tokens, weight.outputs, weight.inputs};
        if (gigaflops(shape) > drawing.most_gigaflops) continue;
        shape.group = band.name();
        return shape;
    }
    throw std::invalid_argument(
        concat("--max-gflop is ", drawing.most_gigaflops, ", but must leave some shapes in the band ", band.name()));
}

} // namespace

double gigaflops(const tools::Shape &shape) {
    return 2e-9 * static_cast<double>(shape.m * shape.n) * static_cast<double>(shape.k);
}

std::vector<tools::Shape> draw_products(const Drawing &drawing) {
    Dice dice(drawing.seed);
    std::vector<tools::Shape> shapes;
    for (int turn = 0; turn < drawing.count; turn++)
        for (const Band &band : token_bands) shapes.push_back(draw_product(band, drawing, dice));
    return shapes;
}

std::vector<tools::Shape> draw_rows(const Drawing &drawing) {
    constexpr int64_t elements = int64_t{1} << 27;
    Dice dice(drawing.seed);
    std::vector<tools::Shape> shapes;
    for (int turn = 0; turn < drawing.count; turn++) {
        for (const Band &band : width_bands) {
            const int64_t width = dice.multiple_in(band, drawing.step);
            shapes.push_back({band.name(), elements / width, width, 0});
        }
    }
    return shapes;
}

std::vector<tools::Shape> sweep_shapes(int64_t n, int64_t k, int64_t step) {
    constexpr int64_t last = 2048;
    std::vector<tools::Shape> shapes;
    for (int64_t m = 1; m <= last; m++)
        if (m % step <= 1 || m == last) shapes.push_back({sweep_group, m, n, k});
    return shapes;
}

} // namespace sylvite::bench
