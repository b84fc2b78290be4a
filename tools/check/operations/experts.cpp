#include "abi/text.h"
#include "tools/check/folds.h"
#include "tools/check/four_bit.h"
#include "tools/check/product.h"
#include "tools/check/sweep.h"

namespace sylvite::oracle {
namespace {

/// Its axes are t for the tokens, j for their slots, e for the experts, h for the width, i for the inner width, and g
/// for twice that. With 4 bits, p and q count the bytes of h and i, and r and s their groups.
struct Experts : Call, FourBitFormat {
    sylvite_type type = SYLVITE_BF16;
    int weight_bits = 16;
    Scale fp8_scale = Scale::row;
    bool interleaved = false;
    int64_t tokens = 5, chosen = 2, experts = 3, width = 16, inner = 8;
    sylvite_activation activation = SYLVITE_SILU;
    float limit = 0;
    bool gpt_oss_gate = false, has_gate_up_bias = false, has_down_bias = false;
    bool has_i64_ids = false, has_f32_weights = false;
    Layout x_layout, gate_up_layout, down_layout, out_layout, side_layout;

    [[nodiscard]] std::string name() const override {
        return concat("experts", interleaved ? " interleaved" : "", gpt_oss_gate ? " gpt-oss" : "", " activation ",
                      activation, " limit ", limit, weight_bits == 4 ? ", " + format_name() : "");
    }

    void draw_extras(Random &random) override {
        gpt_oss_gate = random.one_in(4);
        activation = gpt_oss_gate ? SYLVITE_SILU : activations.at(random.below(std::ssize(activations)));
        limit = random.one_of({0.0F, 0.0F, 0.75F});
        for (bool *flag : {&has_gate_up_bias, &has_down_bias, &has_i64_ids, &has_f32_weights}) *flag = random.coin();
        draw_group_size(random);
        fp8_scale = random.one_of({Scale::tensor, Scale::row, Scale::block_1x128, Scale::block_128x128});
    }

    void take_all_extras() override {
        std::tie(gpt_oss_gate, limit, has_gate_up_bias, has_down_bias) = std::tuple(true, 0.75F, true, true);
    }

    [[nodiscard]] int64_t extent(char axis) const override {
        const std::array sizes = {tokens,          chosen,          experts,          width,           inner, 2 * inner,
                                  (width + 1) / 2, (inner + 1) / 2, groups_in(width), groups_in(inner)};
        return sizes.at(std::string_view("tjehigpqrs").find(axis));
    }

    /// There are about `m` pairs of a token and an expert.
    void resize(int64_t m, int64_t n, int64_t k, Random &random) override {
        chosen = std::min(random.one_of<int64_t>({1, 2, 3, 4, 9}), std::max<int64_t>(m, 1));
        experts = random.one_of<int64_t>({1, 2, 3, 7});
        std::tie(tokens, width, inner) = std::tuple(m / chosen, n, std::max<int64_t>(k, 1));
        for (Layout *layout : {&x_layout, &gate_up_layout, &down_layout, &out_layout})
            *layout = random.coin() ? Layout{} : random_layout(random, 3);
        side_layout = random.coin() ? Layout{.align = 1} : random_layout(random, 4);
    }

    /// Pairs are sorted in chunks of 256, and the tiles' sides are multiples of 32.
    [[nodiscard]] Case edge_case(CaseFinder &finder, int turn) const override {
        Random &random = finder.random;
        constexpr std::array<int64_t, 8> pairs = {1100, 4, 129, 256, 64, 261, 30, 1};
        const int64_t run = finder.variant.find("_streamed") != std::string::npos ? 32 : 1;
        return finder.first_accepted(finder.variant, [&](int) {
            const auto side = [&] { return random.one_of<int64_t>({1, 8, 31, 64, 72, 128, 129, 256, 264}); };
            const int64_t n = ((turn == 1 ? 1032 : side()) + run - 1) / run * run,
                          k = ((turn == 6 ? 904 : side()) + run - 1) / run * run;
            return with_sizes(random_call(finder.pipeline, random), pairs.at(turn % pairs.size()), n, k, random);
        });
    }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("x", Role::input, type, "th", x_layout),
                     ids = t.add("ids", Role::indices, has_i64_ids ? SYLVITE_I64 : SYLVITE_I32, "tj", side_layout),
                     weights = t.add("weights", Role::input, has_f32_weights ? SYLVITE_F32 : type, "tj", side_layout),
                     out = t.add("out", Role::output, type, "th", out_layout);
        const Weight gate_up = add_weight(t, "gate_up", "ghpr", gate_up_layout),
                     down = add_weight(t, "down", "hiqs", down_layout);
        const ExpertsExtras extras{t.add_if(has_gate_up_bias, "gate_up_bias", Role::input, type, "eg", side_layout),
                                   t.add_if(has_down_bias, "down_bias", Role::input, type, "eh", side_layout),
                                   limit,
                                   interleaved,
                                   gpt_oss_gate,
                                   gate_up.scales,
                                   down.scales,
                                   gate_up.zeros,
                                   down.zeros,
                                   weight_bits == 4 ? group_size() : 0};
        return [=, own = activation](const Options &options) {
            sylvite::experts(x, gate_up.stored, down.stored, ids, weights, own, out, extras, options);
        };
    }

    /// Extreme data lies in x. Some ids are out of range, and their weights are NaN.
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        const auto normal = [&](int64_t count, int64_t terms) {
            Values values(count);
            for (double &value : values) value = random.bell() / std::sqrt(static_cast<double>(terms));
            return values;
        };
        InputValues in = {{"x", data == Data::ordinary
                                    ? normal(tokens * width, 1)
                                    : draw_lines(data, type, tokens, width, type == SYLVITE_F16 ? 8 : 0x1p20, random)},
                          {"gate_up", normal(experts * 2 * inner * width, width)},
                          {"down", normal(experts * width * inner, inner)},
                          {"gate_up_bias", normal(has_gate_up_bias ? experts * 2 * inner : 0, 1)},
                          {"down_bias", normal(has_down_bias ? experts * width : 0, 1)}};
        if (weight_bits < 16) {
            draw_narrow(in, "gate_up", "ghpr", random);
            draw_narrow(in, "down", "hiqs", random);
        }
        const bool is_skewed = random.coin();
        for (int64_t pair = 0; pair < tokens * chosen; pair++) {
            const bool is_outside = random.one_in(12);
            const auto id = static_cast<double>(random.below(is_skewed ? 1 + random.below(experts) : experts));
            const double far = has_i64_ids ? 0x1p32 : INT32_MAX;
            in["ids"].push_back(is_outside ? random.one_of<double>({-1, static_cast<double>(experts), far, -far}) : id);
            in["weights"].push_back(is_outside ? NAN : random.one_in(20) ? 0 : random.bell() / 2);
        }
        return in;
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        if (weight_bits < 16) {
            in["gate_up"] = widened(in, "gate_up", 2 * inner, width);
            in["down"] = widened(in, "down", width, inner);
        }
        Expected out{Values(tokens * width), Values(tokens * width)};
        for (int64_t pair = 0; pair < tokens * chosen; pair++) {
            const double id = in["ids"][pair], weight = in["weights"][pair];
            if (id < 0 || id >= static_cast<double>(experts) || weight == 0) continue;
            const int64_t first = pair / chosen * width;
            const std::vector<Sum> result = apply(in, static_cast<int64_t>(id), &in["x"][first]);
            for (int64_t h = 0; h < width; h++) {
                const double term = weight * result[h].value;
                out.values[first + h] += term;
                out.slack[first + h] += std::abs(weight) * result[h].slack +
                                        static_cast<double>(chosen + 1) * rounding * std::abs(term) + underflow;
            }
        }
        return {{"out", out}};
    }

private:
    struct Weight {
        Tensor stored;
        OptionalTensor scales = {}, zeros = {};
    };

    /// `axes` are its rows, its columns, their bytes and their groups.
    [[nodiscard]] std::string axes_of_scales(std::string_view axes) const {
        return weight_bits == 8 ? "e" + scale_axes(fp8_scale, axes[0], axes[1]) : std::string{'e', axes[0], axes[3]};
    }

    Weight add_weight(Binder &t, const std::string &name, std::string_view axes, const Layout &layout) const {
        if (weight_bits == 16) return {t.add(name, Role::input, type, {'e', axes[0], axes[1]}, layout)};
        const bool is_fp8 = weight_bits == 8;
        return {t.add(name + "_codes", is_fp8 ? Role::input : Role::codes, is_fp8 ? SYLVITE_E4M3 : SYLVITE_U8,
                      {'e', axes[0], axes[is_fp8 ? 1 : 2]}, layout),
                t.add(name + "_scales", Role::scales,
                      is_fp8       ? SYLVITE_F32
                      : is_mxfp4() ? SYLVITE_U8
                                   : type,
                      axes_of_scales(axes), side_layout),
                t.add_if(format == FourBits::int4_with_zeros, name + "_zeros", Role::indices, SYLVITE_U8,
                         axes_of_scales(axes), side_layout)};
    }

    /// The scales keep a row's norm near 1.
    void draw_narrow(InputValues &in, const std::string &name, std::string_view axes, Random &random) const {
        const auto fill = [&](const char *suffix, const std::string &own_axes, auto draw) {
            const std::vector<int64_t> sizes = shape(own_axes);
            in[name + suffix].resize(sizes[0] * sizes[1] * sizes[2]);
            std::ranges::generate(in[name + suffix], draw);
        };
        const auto byte = [&] { return random.between(0, 255); };
        const double usual =
            1 / std::sqrt(static_cast<double>(std::max<int64_t>(extent(axes[1]), 1))) / (weight_bits == 8 ? 64 : 5);
        fill("_scales", axes_of_scales(axes), [&] {
            const double scale = usual * (0.25 + 1.5 * random.fraction());
            return is_mxfp4() ? e8m0_bias + std::ilogb(scale) : scale;
        });
        if (format == FourBits::int4_with_zeros) fill("_zeros", axes_of_scales(axes), byte);
        if (weight_bits == 4) return fill("_codes", {'e', axes[0], axes[2]}, byte);
        fill("_codes", {'e', axes[0], axes[1]}, [&] { return 64 * random.bell(); });
    }

    [[nodiscard]] Values widened(InputValues &in, const std::string &name, int64_t rows, int64_t columns) const {
        if (weight_bits == 4) return decoded(in, name, experts * rows, columns, type);
        Values weight = in[name + "_codes"];
        const Values &scales = in[name + "_scales"];
        for (int64_t e = 0; e < experts; e++)
            for_each_scaled(fp8_scale, rows, columns, [&](int64_t i, int64_t index) {
                weight[e * rows * columns + i] *= scales[e * std::ssize(scales) / experts + index];
            });
        return weight;
    }

    /// Row `row` of a weight times `vector`, with that row's bias if there are any.
    static Sum project(const Values &weight, const Values &bias, int64_t row, const std::vector<Sum> &vector) {
        Sum total{bias.empty() ? 0 : bias[row]};
        double magnitudes = std::abs(total.value);
        for (size_t k = 0; k < vector.size(); k++) {
            const double factor = weight[row * vector.size() + k];
            total.value += factor * vector[k].value;
            total.slack += std::abs(factor) * vector[k].slack + underflow;
            magnitudes += std::abs(factor * vector[k].value);
        }
        // Tensor cores truncate their sums, once for every 16 terms.
        total.slack += (16 + static_cast<double>(vector.size()) / 4) * rounding * magnitudes;
        if (!std::isfinite(total.value)) total.slack = 0;
        return total;
    }

    /// It keeps a slack only if it might round either way.
    [[nodiscard]] Sum narrowed(const Sum &wide) const {
        const double slack = rounded(type, wide.value + wide.slack) - rounded(type, wide.value - wide.slack);
        return {rounded(type, wide.value), std::isfinite(wide.value) ? slack : 0};
    }

    [[nodiscard]] Sum gated(Sum gate, Sum up) const {
        constexpr double steepest = 1.2, gpt_oss_slope = 1.702;
        if (limit > 0) {
            gate.value = gate.value > limit ? limit : gate.value;
            up.value = std::abs(up.value) > limit ? std::copysign(limit, up.value) : up.value;
        }
        const double slope = gpt_oss_gate ? gpt_oss_slope : 1, opening = activate(activation, slope * gate.value);
        // The slope is one more rounding of the exponent.
        const double slack = steepest * gate.slack + 2 * activation_slack(activation, slope * gate.value, opening);
        const double factor = up.value + (gpt_oss_gate ? 1 : 0), value = opening / slope * factor;
        return {value, slack * (std::abs(factor) + up.slack) + std::abs(opening) * up.slack +
                           2 * rounding * std::abs(value) + underflow};
    }

    /// One expert's result for one token.
    [[nodiscard]] std::vector<Sum> apply(InputValues &in, int64_t expert, const double *token) const {
        std::vector<Sum> x, hidden, result;
        for (int64_t h = 0; h < width; h++) x.push_back({token[h]});
        const Values &gate_up = in["gate_up"], &gate_up_bias = in["gate_up_bias"];
        for (int64_t i = 0; i < inner; i++) {
            const int64_t gate = 2 * expert * inner + (interleaved ? 2 * i : i), up = gate + (interleaved ? 1 : inner);
            hidden.push_back(
                narrowed(gated(project(gate_up, gate_up_bias, gate, x), project(gate_up, gate_up_bias, up, x))));
        }
        const Values &down = in["down"], &down_bias = in["down_bias"];
        for (int64_t h = 0; h < width; h++)
            result.push_back(narrowed(project(down, down_bias, expert * width + h, hidden)));
        return result;
    }
};

} // namespace

void describe_experts(Catalog &catalog) {
    const auto layers = Combinations<Experts>().with(&Experts::type, halves).with(&Experts::interleaved, {false, true});
    catalog.add_calls(layers.with(&Experts::weight_bits, {16, 8}));
    auto narrowest = layers.with(&Experts::weight_bits, {4})
                         .with(&Experts::format, {FourBits::int4, FourBits::int4_with_zeros, FourBits::mxfp4});
    std::erase_if(narrowest.all, [](const Experts &call) { return call.is_mxfp4() && call.type != SYLVITE_BF16; });
    catalog.add_calls(narrowest);
}

} // namespace sylvite::oracle
