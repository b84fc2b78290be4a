#include "tools/common/modes.h"

#include "abi/text.h"

#include <algorithm>
#include <array>
#include <ranges>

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
    std::tie(p.a_type, p.b_type, p.scale_a, p.scale_b, p.fast_accum) =
        std::tuple(a_type, SYLVITE_E4M3, a, b, fast_accum);
    return p;
}

Product gated(Product p, sylvite_activation activation) {
    std::tie(p.operation, p.activation) = std::pair(Operation::gated_linear, activation);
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
        {"swiglu", gated(sixteen_bit(SYLVITE_BF16), SYLVITE_SILU)},
        {"geglu", gated(sixteen_bit(SYLVITE_BF16), SYLVITE_GELU)},
        {"geglu-tanh", gated(sixteen_bit(SYLVITE_BF16), SYLVITE_GELU_TANH)},
        {"swiglu-fp8-tensor", gated(scaled(SYLVITE_E4M3, Scale::tensor, Scale::tensor), SYLVITE_SILU)},
        {"swiglu-fp8-row", gated(scaled(SYLVITE_E4M3, Scale::row, Scale::row), SYLVITE_SILU)},
        {"swiglu-fp8-row-fast", gated(scaled(SYLVITE_E4M3, Scale::row, Scale::row, true), SYLVITE_SILU)},
        {"swiglu-fp8-block", gated(scaled(SYLVITE_E4M3, Scale::block_1x128, Scale::block_128x128), SYLVITE_SILU)},
    };
    return all;
}

const std::vector<std::pair<std::string, oracle::RowCase>> &row_modes() {
    static const auto all = [] {
        using Op = oracle::RowOperation;
        std::vector<std::pair<std::string, oracle::RowCase>> list;
        const auto add = [&](const std::string &name, Op operation) -> oracle::RowCase & {
            oracle::RowCase &added = list.emplace_back(name, oracle::RowCase()).second;
            added.operation = operation;
            added.weight =
                operation == Op::rms_norm || operation == Op::layer_norm || operation == Op::rms_norm_quantize;
            added.bias = operation == Op::layer_norm;
            added.other = operation >= Op::quantize ? SYLVITE_E4M3 : SYLVITE_F32;
            return added;
        };
        for (int reduction = SYLVITE_SUM; const char *name : {"sum", "mean", "max", "min", "amax"})
            add(name, Op::reduce).reduction = reduction++;
        for (const auto &[name, reduction] : {std::pair("sum", SYLVITE_SUM), std::pair("amax", SYLVITE_AMAX)}) {
            for (const auto &[suffix, along] :
                 {std::pair("-columns", oracle::Along::columns), std::pair("-all", oracle::Along::everything)}) {
                oracle::RowCase &added = add(concat(name, suffix), Op::reduce);
                std::tie(added.reduction, added.along) = std::pair(reduction, along);
            }
        }
        add("softmax", Op::softmax);
        add("log-softmax", Op::log_softmax);
        add("cross-entropy", Op::cross_entropy);
        add("rms-norm", Op::rms_norm);
        add("rms-norm-residual", Op::rms_norm).residual = true;
        add("layer-norm", Op::layer_norm);
        add("layer-norm-residual", Op::layer_norm).residual = true;
        for (int granularity = SYLVITE_BY_TENSOR; const char *name : {"tensor", "row", "1x128", "128x128"})
            add(concat("quantize-", name), Op::quantize).granularity = granularity++;
        add("rms-norm-quantize-row", Op::rms_norm_quantize);
        add("rms-norm-quantize-1x128", Op::rms_norm_quantize).granularity = SYLVITE_BY_1X128;
        add("dequantize", Op::dequantize).granularity = SYLVITE_BY_1X128;
        return list;
    }();
    return all;
}

sylvite_type float_type(const CommandLine &line, const std::string &option) {
    for (sylvite_type type = SYLVITE_BF16; type <= SYLVITE_E5M2; type++)
        if (line.text(option) == sylvite_type_name(type)) return type;
    throw std::invalid_argument(
        concat("--", option, " is \"", line.text(option), "\", but must be bf16, f16, f32, e4m3 or e5m2"));
}

template <class Modes>
auto find_mode(const Modes &list, const std::string &mode) {
    return std::ranges::find_if(list, [&](const auto &entry) { return entry.first == mode; });
}

} // namespace

std::string list_modes() {
    return concat("For MxNxK: ", join(std::views::keys(modes())),
                  ".\nIn the gated modes, N counts the gate and the up projection.\nFor RxC: ",
                  join(std::views::keys(row_modes())), ".");
}

bool is_row_mode(const std::string &mode) {
    const bool is_row = find_mode(row_modes(), mode) != row_modes().end();
    if (!is_row && find_mode(modes(), mode) == modes().end())
        throw std::invalid_argument(concat("--mode is \"", mode, "\", which is no mode.\n", list_modes()));
    return is_row;
}

oracle::RowCase rows_in_mode(const std::string &mode, const Shape &shape, const CommandLine &line) {
    if (!is_row_mode(mode) || shape.is_product())
        throw std::invalid_argument(concat("the shape is ", shape.text(), ", but the mode ", mode, " needs RxC"));
    oracle::RowCase row_case = find_mode(row_modes(), mode)->second;
    std::tie(row_case.rows, row_case.columns) = std::pair(shape.m, shape.n);
    if (line.has("type")) row_case.type = float_type(line, "type");
    return row_case;
}

std::vector<Run> runs_for(const std::vector<Shape> &shapes, const CommandLine &line) {
    std::vector<Run> runs;
    for (const std::string &mode : line.list("mode", "bf16")) {
        for (const Shape &shape : shapes) {
            if (shape.is_product() == is_row_mode(mode) && line.operands.empty()) continue;
            is_row_mode(mode) ? void(rows_in_mode(mode, shape, line)) : void(product_in_mode(mode, shape, line));
            runs.push_back({shape, mode});
        }
    }
    if (runs.empty()) throw std::invalid_argument("no shape suits --mode");
    return runs;
}

void call_on_imaginary_data(const Run &run, const CommandLine &line, const Options &options) {
    const int offset = line.has("misalign") ? 1 : 0;
    if (is_row_mode(run.mode)) {
        oracle::RowCase rows = rows_in_mode(run.mode, run.shape, line);
        rows.layout.offset = rows.out_layout.offset = offset;
        oracle::ImaginaryMemory memory;
        call(rows,
             make_tensors(rows, [&](oracle::Role, const auto &...description) { return memory.place(description...); }),
             options);
    } else {
        oracle::Product product = product_in_mode(run.mode, run.shape, line);
        product.a_layout.offset = product.b_layout.offset = product.out_layout.offset = offset;
        call(product, imaginary_operands(product), options);
    }
}

std::vector<Shape> given_shapes(const CommandLine &line) {
    std::vector<Shape> shapes;
    if (line.has("shapes")) shapes = read_shape_list(line.text("shapes"));
    for (const std::string &operand : line.operands) shapes.push_back(parse_shape(operand));
    return shapes;
}

Product product_in_mode(const std::string &mode, const Shape &shape, const CommandLine &line) {
    if (is_row_mode(mode) || !shape.is_product())
        throw std::invalid_argument(concat("the shape is ", shape.text(), ", but the mode ", mode, " needs MxNxK"));
    Product p = find_mode(modes(), mode)->second;
    std::tie(p.m, p.n, p.k) = std::tuple(shape.m, p.is_gated() ? shape.n / 2 : shape.n, shape.k);
    if (p.is_gated() && shape.n % 2 != 0)
        throw std::invalid_argument(concat("the shape is ", shape.text(), ", but in the mode ", mode,
                                           " N counts the gate and the up projection, so it must be even"));

    const std::string layout = line.text("layout", "mk,nk");
    if (!std::ranges::count(std::array{"mk,nk", "mk,kn", "km,nk", "km,kn"}, layout))
        throw std::invalid_argument(
            concat("--layout is \"", layout, "\", but must be mk or km, a comma, and nk or kn"));
    p.a_layout.transposed = layout.starts_with("km");
    p.b_layout.transposed = layout.ends_with("kn");
    if (line.has("out")) {
        p.out_type = float_type(line, "out");
        if (p.operation == Operation::linear) p.bias_type = p.out_type;
    }
    return p;
}

} // namespace sylvite::tools
