#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

constexpr std::array<int64_t, 7> row_counts = {1, 2, 17, 33, 128, 257, 1024};

/// Arrays of seeded numbers whose sums round, so that another order gives other bits.
class Inputs {
public:
    explicit Inputs(sylvite_memory memory) : memory_(memory) {}

    Array &make(sylvite_type type, const std::vector<int64_t> &shape) {
        Array &array = *arrays_.emplace_back(std::make_unique<Array>(type, shape, memory_, Layout{.align = 1}));
        if (type == SYLVITE_I64) return array.fill(Values(array.size(), 3));
        if (type == SYLVITE_U8) return array.fill([&](int64_t) { return random_.between(0, 255); });
        return array.fill(draw_lines(Data::ordinary, type, 1, array.size(), INFINITY, random_));
    }

private:
    sylvite_memory memory_;
    Random random_{7};
    std::vector<std::unique_ptr<Array>> arrays_;
};

/// The last `count` rows, so that the last one lies elsewhere in its tile each time.
Tensor last_rows(Tensor tensor, int64_t count) {
    tensor.data = static_cast<char *>(tensor.data) +
                  (tensor.shape[0] - count) * tensor.strides[0] * sylvite_type_bytes(tensor.type);
    tensor.shape[0] = count;
    return tensor;
}

using CallOnRows = std::function<void(const std::function<Tensor(const Array &)> &rows, const Options &)>;

/// How many of the row counts give any of their rows other bits than the largest does.
int counts_that_differ(Array &out, bool batch_invariant, const CallOnRows &call) {
    Options options;
    options.batch_invariant = batch_invariant;
    const Values unwritten(out.size(), NAN);
    Values first;
    int differing = 0;
    for (auto count = row_counts.rbegin(); count != row_counts.rend(); ++count) {
        const int64_t rows = std::min(*count, out.tensor().shape[0]);
        out.fill(unwritten);
        call([&](const Array &array) { return last_rows(array.tensor(), rows); }, options);
        const Values values = out.values();
        if (first.empty()) first = values;
        const int64_t written = out.size() / out.tensor().shape[0] * rows;
        differing += std::equal(values.end() - written, values.end(), first.end() - written) ? 0 : 1;
    }
    return differing;
}

TEST_ON_BOTH(invariant_products, "in the invariant mode, a product's rows have the same bits at any M") {
    const bool is_host = memory == SYLVITE_HOST;
    const int64_t m = is_host ? 33 : 1024, n = is_host ? 40 : 1536, k = is_host ? 300 : 2048,
                  k_blocks = (k + 127) / 128;
    Inputs in(memory);
    const Array &x = in.make(SYLVITE_BF16, {m, k}), &codes = in.make(SYLVITE_E4M3, {m, k});
    const Array &row_scales = in.make(SYLVITE_F32, {m, 1}), &block_scales = in.make(SYLVITE_F32, {m, k_blocks});
    const Tensor w = in.make(SYLVITE_BF16, {n, k}).tensor(), up = in.make(SYLVITE_BF16, {n, k}).tensor();
    const Tensor w8 = in.make(SYLVITE_E4M3, {n, k}).tensor().transposed(), bias = in.make(SYLVITE_BF16, {n}).tensor();
    const Tensor by_column = in.make(SYLVITE_F32, {1, n}).tensor(),
                 by_group = in.make(SYLVITE_F32, {k_blocks, n}).tensor();
    const Tensor by_block = in.make(SYLVITE_F32, {k_blocks, (n + 127) / 128}).tensor();

    for (const sylvite_type type : {SYLVITE_BF16, SYLVITE_F32}) {
        Array &out = in.make(type, {m, n});
        const std::vector<CallOnRows> calls = {
            [&](auto rows, const Options &o) { matmul(rows(x), w.transposed(), rows(out), o); },
            [&](auto rows, const Options &o) {
                linear(rows(x), w, type == SYLVITE_BF16 ? OptionalTensor(bias) : std::nullopt, SYLVITE_GELU, {},
                       rows(out), o);
            },
            [&](auto rows, const Options &o) {
                scaled_mm(rows(codes), w8, rows(row_scales), by_column, rows(out), {bias, {}, {}, true}, o);
            },
            [&](auto rows, const Options &o) {
                scaled_mm(rows(codes), w8, rows(block_scales), by_block, rows(out), {}, o);
            },
            [&](auto rows, const Options &o) {
                scaled_mm(rows(codes), w8, rows(block_scales), by_group, rows(out), {}, o);
            },
            [&](auto rows, const Options &o) { scaled_mm(rows(x), w8, {}, by_column, rows(out), {}, o); },
            [&](auto rows, const Options &o) { gated_linear(rows(x), w, up, SYLVITE_SILU, rows(out), {}, o); }};
        for (size_t i = 0; i < calls.size() - (type == SYLVITE_F32 ? 1 : 0); i++) {
            CAPTURE(type, i);
            CHECK(counts_that_differ(out, true, calls[i]) == 0);
        }
        // The check can fail: the usual mode splits k when rows are few.
        if (!is_host && type == SYLVITE_F32) CHECK(counts_that_differ(out, false, calls[0]) > 0);
    }
}

TEST_ON_BOTH(invariant_narrow_layers, "and so do those with 4-bit weights, or with an FP8 output") {
    const bool is_host = memory == SYLVITE_HOST;
    const int64_t m = is_host ? 33 : 1024, n = is_host ? 136 : 1536, k = is_host ? 384 : 2048;
    Inputs in(memory);
    const Array &x = in.make(SYLVITE_BF16, {m, k});
    const Array zeros = integers(SYLVITE_U8, {n, k / 128}, memory, 0, 15),
                exponents = integers(SYLVITE_U8, {n, k / 32}, memory, 115, 127);
    const Tensor codes = in.make(SYLVITE_U8, {n, k / 2}).tensor();
    const FourBitWeight int4{codes, in.make(SYLVITE_BF16, {n, k / 128}).tensor(), zeros.tensor(), 128},
        mxfp4{codes, exponents.tensor(), {}, 32};
    Array &out = in.make(SYLVITE_BF16, {m, n});
    for (const FourBitWeight &w : {int4, mxfp4}) {
        CAPTURE(w.group_size);
        CHECK(counts_that_differ(out, true, [&](auto rows, const Options &o) {
                  linear_4bit(rows(x), w, {}, SYLVITE_IDENTITY, {}, rows(out), o);
              }) == 0);
        CHECK(counts_that_differ(out, true, [&](auto rows, const Options &o) {
                  gated_linear_4bit(rows(x), w, w, {}, {}, SYLVITE_SILU, rows(out), o);
              }) == 0);
    }

    Array &values = in.make(SYLVITE_E4M3, {m, n}), &scales = in.make(SYLVITE_F32, {m, (n + 127) / 128});
    for (const sylvite_type type : {SYLVITE_BF16, SYLVITE_E4M3}) {
        const Array &a = in.make(type, {m, k});
        const Tensor gate = in.make(type, {n, k}).tensor(), up = in.make(type, {n, k}).tensor();
        const CallOnRows call = [&](auto rows, const Options &o) {
            gated_linear_quantize(rows(a), gate, up, SYLVITE_SILU, rows(values), rows(scales), {}, o);
        };
        CAPTURE(type);
        CHECK(counts_that_differ(values, true, call) + counts_that_differ(scales, true, call) == 0);
    }
}

TEST_ON_BOTH(invariant_rows, "and so do a reduction's") {
    for (const auto &[m, n] : {std::pair<int64_t, int64_t>(1024, 1024), {1024, 333}, {33, 40000}, {33, 20001}}) {
        Inputs in(memory);
        const Array &x = in.make(SYLVITE_F32, {m, n}), &targets = in.make(SYLVITE_I64, {m});
        Array &out = in.make(SYLVITE_F32, {m, n}), &total = in.make(SYLVITE_F32, {m});
        CAPTURE(m, n);
        CHECK(counts_that_differ(total, true, [&](auto rows, const Options &o) {
                  reduce(rows(x), SYLVITE_SUM, 1, rows(total), o);
              }) == 0);
        CHECK(counts_that_differ(total, true, [&](auto rows, const Options &o) {
                  cross_entropy(rows(x), rows(targets), -1, rows(total), o);
              }) == 0);
        CHECK(counts_that_differ(out, true, [&](auto rows, const Options &o) { softmax(rows(x), 1, rows(out), o); }) ==
              0);
        CHECK(counts_that_differ(out, true,
                                 [&](auto rows, const Options &o) { log_softmax(rows(x), 1, rows(out), o); }) == 0);
        const Array &codes = in.make(SYLVITE_E4M3, {m, n});
        CHECK(counts_that_differ(total, true, [&](auto rows, const Options &o) {
                  rms_norm_quantize(rows(x), {}, 1e-5F, SYLVITE_BY_ROW, rows(codes), rows(total), o);
              }) == 0);
        CHECK(counts_that_differ(
                  out, true, [&](auto rows, const Options &o) { rms_norm(rows(x), 1e-5F, rows(out), {}, o); }) == 0);
        CHECK(counts_that_differ(
                  out, true, [&](auto rows, const Options &o) { layer_norm(rows(x), 1e-5F, rows(out), {}, o); }) == 0);
    }
}

} // namespace
} // namespace sylvite::oracle
