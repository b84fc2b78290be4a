#include "tools/check/calls.h"

#include "abi/text.h"
#include "planning/families.h"

#include <cmath>
#include <map>

namespace sylvite::oracle {
namespace {

using Op = RowOperation;

constexpr std::array halves = {SYLVITE_BF16, SYLVITE_F16};
constexpr std::array floats = {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32};
constexpr std::array fp8 = {SYLVITE_E4M3, SYLVITE_E5M2};
constexpr std::array floats_and_fp8 = {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32, SYLVITE_E4M3, SYLVITE_E5M2};
constexpr std::array scaled_inputs = {SYLVITE_E4M3, SYLVITE_E5M2, SYLVITE_BF16};
constexpr std::array scales = {Scale::none, Scale::tensor, Scale::row, Scale::block_1x128, Scale::block_128x128};
constexpr std::array activations = {SYLVITE_IDENTITY, SYLVITE_RELU, SYLVITE_GELU, SYLVITE_GELU_TANH, SYLVITE_SILU};
constexpr std::array reductions = {SYLVITE_SUM, SYLVITE_MEAN, SYLVITE_MAX, SYLVITE_MIN, SYLVITE_AMAX};
constexpr std::array granularities = {SYLVITE_BY_TENSOR, SYLVITE_BY_ROW, SYLVITE_BY_1X128, SYLVITE_BY_128X128};

/// A set of calls, which each `with` multiplies by the values of one more member.
template <class Kind>
struct Combinations {
    std::vector<Kind> all;

    template <class Member, class Choices>
    [[nodiscard]] Combinations with(Member Kind::*member, const Choices &choices) const {
        Combinations more;
        for (Kind call : all) {
            for (const auto choice : choices) {
                call.*member = choice;
                more.all.push_back(call);
            }
        }
        return more;
    }
    void add_to(std::vector<Call> &calls) const { calls.insert(calls.end(), all.begin(), all.end()); }
};

// These sizes are several blocks of scales, so that each mode of scaling has a shape of its own.
constexpr int64_t stated_m = 256, stated_n = 512, stated_k = 384;

Combinations<Product> products(Operation operation, sylvite_type operands = SYLVITE_BF16) {
    Product p;
    std::tie(p.operation, p.m, p.n, p.k) = std::tuple(operation, stated_m, stated_n, stated_k);
    p.a_type = p.b_type = p.out_type = operands;
    return {{p}};
}

Combinations<Product> scaled_products(Operation operation) {
    return products(operation)
        .with(&Product::a_type, scaled_inputs)
        .with(&Product::b_type, fp8)
        .with(&Product::scale_a, scales)
        .with(&Product::scale_b, scales);
}

void add_products(std::vector<Call> &calls) {
    for (const auto type : halves) {
        products(Operation::matmul, type).with(&Product::out_type, floats).add_to(calls);
        products(Operation::linear, type)
            .with(&Product::out_type, std::array{type, SYLVITE_F32})
            .with(&Product::activation, activations)
            .with(&Product::residual, std::array{false, true})
            .add_to(calls);
        products(Operation::gated_linear, type).with(&Product::activation, activations).add_to(calls);
    }
    scaled_products(Operation::scaled_mm).with(&Product::out_type, floats_and_fp8).add_to(calls);
    scaled_products(Operation::gated_linear)
        .with(&Product::out_type, halves)
        .with(&Product::activation, activations)
        .add_to(calls);
}

Combinations<RowCase> rows(Op operation) {
    RowCase c;
    std::tie(c.operation, c.rows, c.columns) = std::tuple(operation, stated_m, stated_n);
    return {{c}};
}

void add_row_operations(std::vector<Call> &calls) {
    rows(Op::reduce)
        .with(&RowCase::type, floats_and_fp8)
        .with(&RowCase::other, floats)
        .with(&RowCase::reduction, reductions)
        .with(&RowCase::along, std::array{Along::rows, Along::columns, Along::everything})
        .add_to(calls);
    for (const Op operation : {Op::softmax, Op::log_softmax})
        rows(operation)
            .with(&RowCase::type, floats)
            .with(&RowCase::along, std::array{Along::rows, Along::columns})
            .add_to(calls);
    rows(Op::cross_entropy).with(&RowCase::type, floats).add_to(calls);
    for (const Op operation : {Op::rms_norm, Op::layer_norm})
        rows(operation).with(&RowCase::type, floats).with(&RowCase::residual, std::array{false, true}).add_to(calls);
    for (const Op operation : {Op::quantize, Op::dequantize})
        rows(operation)
            .with(&RowCase::type, floats)
            .with(&RowCase::other, fp8)
            .with(&RowCase::granularity, granularities)
            .add_to(calls);
    rows(Op::rms_norm_quantize)
        .with(&RowCase::type, floats)
        .with(&RowCase::other, fp8)
        .with(&RowCase::granularity, std::array{SYLVITE_BY_ROW, SYLVITE_BY_1X128})
        .add_to(calls);
}

Options options_for(const Case &check, Choice *choice) {
    Options options;
    options.variant = check.variant.empty() ? nullptr : check.variant.c_str();
    options.batch_invariant = check.batch_invariant;
    options.choice = choice;
    return options;
}

Choice dry_run_in(sylvite_memory memory, const Case &check, const Device &device) {
    Choice choice;
    Options options = options_for(check, &choice);
    options.dry_run = &device;
    ImaginaryMemory addresses;
    const auto place = [&](sylvite_type type, const std::vector<int64_t> &shape, const Layout &layout) {
        Tensor tensor = addresses.place_exactly(type, shape, layout);
        tensor.memory = memory;
        return tensor;
    };
    if (const auto *product = std::get_if<Product>(&check.call)) {
        call(*product, make_operands(*product, place), options);
    } else {
        const auto &c = std::get<RowCase>(check.call);
        call(c, make_tensors(c, [&](Role, const auto &...description) { return place(description...); }), options);
    }
    return choice;
}

std::map<const sylvite_pipeline *, std::vector<Call>> sort_by_pipeline() {
    std::vector<Call> calls;
    add_products(calls);
    add_row_operations(calls);
    const Device any_device = planning::typical_device(80);
    std::map<const sylvite_pipeline *, std::vector<Call>> sorted;
    for (const Call &call : calls) {
        try {
            sorted[dry_run_in(SYLVITE_HOST, {call}, any_device).pipeline].push_back(call);
        } catch (const Error &error) {
            const bool is_left_out = std::string_view(error.what()).find("SYLVITE_PIPELINES") != std::string_view::npos;
            if (!is_left_out) throw;
        }
    }
    return sorted;
}

void draw_extras(Product &p, Random &random) {
    if (p.operation == Operation::scaled_mm) {
        p.bias_type = random.one_of<sylvite_type>({0, SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
        p.scale_result = sylvite_type_bytes(p.out_type) == 1 && random.coin();
        p.amax = random.coin();
    } else if (p.operation != Operation::matmul) {
        p.bias_type = random.coin() ? p.out_type : 0;
    }
    p.fast_accum = sylvite_type_bytes(p.b_type) == 1 && random.coin();
}

void draw_extras(RowCase &c, Random &random) {
    c.weight = c.normalises() && !random.one_in(4);
    c.bias = c.normalises() && !c.quantizes() && random.coin();
    c.fp32_weight = c.weight && random.one_in(3);
    c.fp32_bias = c.bias && random.one_in(3);
}

/// Mostly one that the kernels read directly.
Layout random_layout(Random &random, int64_t transposed_one_in) {
    Layout layout{.transposed = random.one_in(transposed_one_in)};
    switch (random.below(12)) {
    case 0: layout.align = 1; break;
    case 1: layout.offset = 1; break;
    case 2: layout.gap = random.one_of({1, 4, 32}); break;
    case 3: (random.coin() ? layout.step : layout.gap) = 2; break;
    case 4: layout.reversed = random.coin(); break;
    default: break;
    }
    return layout;
}

} // namespace

std::vector<const sylvite_pipeline *> shipped_pipelines() {
    std::vector<const sylvite_pipeline *> all;
    while (const sylvite_pipeline *next = sylvite_shipped_pipeline(static_cast<int32_t>(all.size())))
        all.push_back(next);
    return all;
}

const std::vector<Call> &calls_of(const sylvite_pipeline *pipeline) {
    static const std::map<const sylvite_pipeline *, std::vector<Call>> sorted = sort_by_pipeline();
    const auto found = sorted.find(pipeline);
    if (found == sorted.end())
        throw std::logic_error(concat("no call in tools/check/calls.cpp runs ", sylvite_pipeline_name(pipeline)));
    return found->second;
}

Call random_call(const sylvite_pipeline *pipeline, Random &random) {
    const std::vector<Call> &calls = calls_of(pipeline);
    Call call = calls[random.below(std::ssize(calls))];
    std::visit([&](auto &kind) { draw_extras(kind, random); }, call);
    return call;
}

Call with_sizes(Call call, int64_t m, int64_t n, int64_t k, Random &random) {
    if (auto *c = std::get_if<RowCase>(&call)) {
        std::tie(c->rows, c->columns) = c->along == Along::columns && random.coin() ? std::pair(n, m) : std::pair(m, n);
        c->layout = random.coin() ? Layout{.align = 1} : random_layout(random, 6);
        c->out_layout = random.one_in(4) ? random_layout(random, 6) : c->layout;
        return call;
    }
    auto &p = std::get<Product>(call);
    std::tie(p.m, p.n, p.k) = std::tuple(m, n, k);
    p.a_layout = random_layout(random, 2);
    p.b_layout = random_layout(random, 2);
    p.out_layout = random_layout(random, 8);
    p.side_layout = random_layout(random, 3);
    if (p.operation == Operation::matmul && m * n * k < 1 << 23) {
        p.batch = random.one_of<std::vector<int64_t>>({{}, {}, {3}, {2, 2}});
        p.shares_b = random.coin();
    }
    return call;
}

std::string describe(const Case &check) {
    return concat(std::visit([](const auto &call) { return describe(call); }, check.call),
                  check.batch_invariant ? ", batch-invariant" : "", check.variant.empty() ? "" : ", forced to ",
                  check.variant);
}

Case random_case(const sylvite_pipeline *pipeline, double bits, Random &random) {
    const auto size = [&](double most) { return static_cast<int64_t>(std::exp2(most * random.fraction())); };
    const Call call = random_call(pipeline, random);
    // A few long rows take other kernels than many short ones.
    const double stretch = std::holds_alternative<RowCase>(call) && random.one_in(3) ? 6 : 0;
    const int64_t m = size(bits - stretch), n = size(bits + 1 + stretch), k = size(bits + 1);
    return {with_sizes(call, m, n, k, random),
            random.one_in(4) ? Data::ordinary : extreme_data.at(random.below(std::ssize(extreme_data))),
            static_cast<unsigned>(random.bits()), "", random.one_in(3)};
}

Choice dry_run(const Case &check, const Device &device) {
    return dry_run_in(check.variant == "cpu" ? SYLVITE_HOST : SYLVITE_DEVICE, check, device);
}

std::string verify(const Case &check, Testbed &testbed, Choice *choice) {
    Choice unwanted;
    if (choice == nullptr) choice = &unwanted;
    const Options options = options_for(check, choice);
    try {
        const std::string wrong = std::visit(
            [&](const auto &call) { return verify(call, testbed, options, check.seed, check.data); }, check.call);
        return wrong.empty()
                   ? ""
                   : concat(wrong, check.batch_invariant ? ", batch-invariant" : "", ", by ", choice->variant);
    } catch (const Error &error) {
        return concat(error.what(), "; ", describe(check));
    }
}

} // namespace sylvite::oracle
