#include "tools/common/modes.h"

#include "abi/text.h"

#include <algorithm>
#include <array>

namespace sylvite::tools {
namespace {

using oracle::Operation;
using oracle::Product;
using oracle::Scale;

Product sixteen_bit(sylvite_type type) {
    Product p;
    p.a_type = p.b_type = p.out_type = type;
    return p;
}

Product linear(sylvite_activation activation, bool residual = false) {
    Product p;
    p.operation = Operation::linear;
    p.bias_type = SYLVITE_BF16;
    p.activation = activation;
    p.residual = residual;
    return p;
}

Product scaled(sylvite_type a_type, Scale a, Scale b, bool fast_accum = false) {
    Product p;
    p.operation = Operation::scaled_mm;
    std::tie(p.a_type, p.b_type, p.scale_a, p.scale_b, p.fast_accum) = std::tuple(a_type, SYLVITE_E4M3, a, b, fast_accum);
    return p;
}

const std::vector<std::pair<std::string, Product>> &modes() {
    static const std::vector<std::pair<std::string, Product>> all = {
        {"bf16", sixteen_bit(SYLVITE_BF16)},
        {"f16", sixteen_bit(SYLVITE_F16)},
        {"bias", linear(SYLVITE_IDENTITY)},
        {"bias-relu", linear(SYLVITE_RELU)},
        {"bias-gelu", linear(SYLVITE_GELU)},
        {"bias-gelu-tanh", linear(SYLVITE_GELU_TANH)},
        {"bias-silu", linear(SYLVITE_SILU)},
        {"bias-residual", linear(SYLVITE_IDENTITY, true)},
        {"fp8-tensor", scaled(SYLVITE_E4M3, Scale::tensor, Scale::tensor)},
        {"fp8-tensor-fast", scaled(SYLVITE_E4M3, Scale::tensor, Scale::tensor, true)},
        {"fp8-row", scaled(SYLVITE_E4M3, Scale::row, Scale::row)},
        {"fp8-row-fast", scaled(SYLVITE_E4M3, Scale::row, Scale::row, true)},
        {"fp8-block", scaled(SYLVITE_E4M3, Scale::block_1x128, Scale::block_128x128)},
        {"fp8-1x128", scaled(SYLVITE_E4M3, Scale::block_1x128, Scale::block_1x128)},
        {"fp8-weights", scaled(SYLVITE_BF16, Scale::none, Scale::row)},
    };
    return all;
}

} // namespace

std::vector<std::string> product_modes() {
    std::vector<std::string> names;
    for (const auto &[name, product] : modes()) names.push_back(name);
    return names;
}

Product product_in_mode(const std::string &mode, const Shape &shape, const CommandLine &line) {
    const auto found = std::ranges::find_if(modes(), [&](const auto &entry) { return entry.first == mode; });
    if (found == modes().end())
        throw std::invalid_argument(concat("--mode is \"", mode, "\", but for the shape ", shape.text(), " must be one of ", join(product_modes())));
    if (!shape.is_product()) throw std::invalid_argument(concat("the shape is ", shape.text(), ", but the mode ", mode, " needs MxNxK"));
    Product p = found->second;
    std::tie(p.m, p.n, p.k) = std::tuple(shape.m, shape.n, shape.k);

    const std::string layout = line.text("layout", "mk,nk");
    if (!std::ranges::count(std::array{"mk,nk", "mk,kn", "km,nk", "km,kn"}, layout))
        throw std::invalid_argument(concat("--layout is \"", layout, "\", but must be mk or km, a comma, and nk or kn"));
    p.a_layout.transposed = layout.starts_with("km");
    p.b_layout.transposed = layout.ends_with("kn");
    if (line.has("out")) {
        for (p.out_type = SYLVITE_BF16; line.text("out") != sylvite_type_name(p.out_type); p.out_type++)
            if (p.out_type == SYLVITE_E5M2)
                throw std::invalid_argument(concat("--out is \"", line.text("out"), "\", but must be bf16, f16, f32, e4m3 or e5m2"));
        if (p.operation == Operation::linear) p.bias_type = p.out_type;
    }
    return p;
}

} // namespace sylvite::tools
