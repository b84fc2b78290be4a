// Calls whose scratch memory would pass its bound, and which therefore go in pieces.
#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

constexpr size_t most_scratch_bytes = size_t{160} << 20;

/// Each row starts one element after the last, so a small array is a huge operand that must be repacked.
class SlidingRows {
public:
    SlidingRows(sylvite_type type, int64_t rows, int64_t k, int64_t period)
        : period_(period), k_(k), array_(type, {rows + k}, SYLVITE_DEVICE) {
        array_.fill([&](int64_t i) { return at(i); });
    }

    /// Each step along a batch dimension starts as many rows further on as the dimensions inside it have.
    [[nodiscard]] Tensor view(std::initializer_list<int64_t> rows, int64_t first = 0) const {
        const sylvite_type type = array_.tensor().type;
        Tensor view(static_cast<char *>(array_.tensor().data) + first * sylvite_type_bytes(type), type, rows);
        view.shape[view.rank] = k_;
        view.strides[view.rank++] = 1;
        return view;
    }

    /// The product of each of its rows with each of the other's.
    [[nodiscard]] std::function<double(int64_t, int64_t)> products_with(const SlidingRows &other) const {
        Values table(period_ * other.period_);
        for (int64_t i = 0; i < std::ssize(table); i++)
            for (int64_t k = 0; k < k_; k++) table[i] += at(i / other.period_ + k) * other.at(i % other.period_ + k);
        return [table, own = period_, others = other.period_](int64_t row, int64_t other_row) {
            return table[row % own * others + other_row % others];
        };
    }

private:
    [[nodiscard]] double at(int64_t i) const { return static_cast<double>(i % period_ * (i % period_ + 1) % 5) - 1; }

    int64_t period_, k_;
    Array array_;
};

Values for_each_element(const Array &array, const std::function<double(int64_t)> &value_at) {
    Values values(array.size());
    for (int64_t i = 0; i < array.size(); i++) values[i] = value_at(i);
    return values;
}

// Periods that share a factor, so that rows' products differ by far more than a BF16's last bit.
constexpr int64_t a_period = 7, b_period = 21;

TEST_CASE("every matmul variant is right when its rows, its columns or its batches go in pieces", "[gpu]") {
    need_gpu();
    constexpr int64_t k = 65537; // 511 rows fill a block of scratch memory.
    const SlidingRows a(SYLVITE_BF16, 2000, k, a_period), b(SYLVITE_BF16, 2000, k, b_period);
    const auto product = a.products_with(b);
    Choice choice;
    Options asking;
    asking.choice = &choice;
    const Array one = constant(SYLVITE_BF16, {1, 1}, SYLVITE_DEVICE, 1), result(SYLVITE_BF16, {1, 1}, SYLVITE_DEVICE);
    matmul(one.tensor(), one.tensor(), result.tensor(), asking);

    for (const std::string &variant : variants_for(choice.pipeline, SYLVITE_DEVICE)) {
        CAPTURE(variant);
        Options options = forcing(variant);
        options.choice = &choice;
        for (const auto &[m, n] : {std::pair<int64_t, int64_t>(600, 520), {3, 1100}}) {
            Array out(SYLVITE_BF16, {m, n}, SYLVITE_DEVICE);
            matmul(a.view({m}), b.view({n}).transposed(), out.tensor(), options);
            CHECK_THAT(
                out.mismatch(for_each_element(out, [n = n, &product](int64_t i) { return product(i / n, i % n); })),
                Equals(""));
            CHECK(choice.scratch_bytes <= most_scratch_bytes);
        }
        // Two of a's matrices fit at once, and b is shared along the outer dimension.
        constexpr int64_t m = 200, n = 24;
        Array out(SYLVITE_BF16, {2, 3, m, n}, SYLVITE_DEVICE);
        matmul(a.view({2, 3, m}), b.view({3, n}).transposed(), out.tensor(), options);
        const auto expected = [&](int64_t i) { return product(i / n, i / n / m % 3 * n + i % n); };
        CHECK_THAT(out.mismatch(for_each_element(out, expected)), Equals(""));
    }
}

TEST_CASE("an epilogue keeps its coordinates from piece to piece", "[gpu]") {
    need_gpu();
    constexpr int64_t m = 600, n = 530, k = 131073, k_blocks = 1025;
    const SlidingRows a(SYLVITE_E4M3, m, k, a_period), b(SYLVITE_E4M3, n + 1, k, b_period);
    const auto product = a.products_with(b);
    const auto power = [](int64_t i) { return std::exp2(static_cast<double>(i % 3)); };
    Array scale_a(SYLVITE_F32, {m, 1}, SYLVITE_DEVICE), scale_b(SYLVITE_F32, {k_blocks, 5}, SYLVITE_DEVICE),
        bias = integers(SYLVITE_F32, {n}, SYLVITE_DEVICE, -99, 99), out(SYLVITE_F32, {m, n}, SYLVITE_DEVICE),
        amax(SYLVITE_F32, {1}, SYLVITE_DEVICE);
    scale_a.fill(power);
    scale_b.fill([&](int64_t i) { return power(i % 5); });
    scaled_mm(a.view({m}), b.view({n}).transposed(), scale_a.tensor(), scale_b.tensor(), out.tensor(),
              {bias.tensor(), {}, amax.tensor(), false});
    const Values biases = bias.values(),
                 expected = for_each_element(out, [&](int64_t i) {
                     return product(i / n, i % n) * power(i / n) * power(i % n / 128) + biases[i % n];
                 });
    CHECK_THAT(out.mismatch(expected), Equals(""));
    const auto size = [](double value) { return std::abs(value); };
    CHECK_THAT(amax.mismatch({size(std::ranges::max(expected, {}, size))}), Equals(""));

    Array gated(SYLVITE_BF16, {m, n}, SYLVITE_DEVICE);
    gated_linear(a.view({m}), b.view({n}), b.view({n}, 1), SYLVITE_IDENTITY, gated.tensor());
    const Values both =
        for_each_element(gated, [&](int64_t i) { return product(i / n, i % n) * product(i / n, i % n + 1); });
    CHECK_THAT(gated.mismatch(both, for_each_element(gated, [&](int64_t i) { return 0x1p-22 * size(both[i]); })),
               Equals(""));
}

TEST_CASE("batches given by pointers go in pieces", "[gpu]") {
    need_gpu();
    // First their tensor maps pass the bound, and then the copies of their operands.
    for (const auto &[count, k] : {std::pair<int64_t, int64_t>(110000, 8), {9, 1100001}}) {
        constexpr int64_t side = 8, starts = 5;
        const SlidingRows a(SYLVITE_BF16, 200, k, a_period), b(SYLVITE_BF16, 200, k, b_period);
        const auto product = a.products_with(b);
        Array out(SYLVITE_F32, {count, side, side}, SYLVITE_DEVICE, {.align = side});
        std::vector<void *> pointers;
        for (int64_t i = 0; i < count; i++) pointers.push_back(a.view({1}, i % starts * 8).data);
        for (int64_t i = 0; i < count; i++) pointers.push_back(b.view({1}, i % (starts + 1) * 8).data);
        for (int64_t i = 0; i < count; i++)
            pointers.push_back(static_cast<float *>(out.tensor().data) + i * out.tensor().strides[0]);
        const DeviceMemory arrays = allocate_on_device(pointers.size() * sizeof(void *));
        check_cuda(cudaMemcpy(arrays.get(), static_cast<const void *>(pointers.data()),
                              pointers.size() * sizeof(void *), cudaMemcpyHostToDevice));

        const int64_t pitch = k == 8 ? 8 : 1;
        Tensor of_a = a.view({side}), of_b = b.view({side}), of_out(nullptr, SYLVITE_F32, {side, side});
        of_a.strides[0] = of_b.strides[0] = pitch;
        of_out.strides[0] = out.tensor().strides[1];
        for (int64_t array = 0; Tensor *tensor : {&of_a, &of_b, &of_out})
            tensor->data = arrays.get() + array++ * count * sizeof(void *);
        matmul_pointers(count, of_a, of_b.transposed(), of_out);
        const auto expected = [&, pitch](int64_t i) {
            const int64_t batch = i / (side * side);
            return product(batch % starts * 8 + i / side % side * pitch, batch % (starts + 1) * 8 + i % side * pitch);
        };
        CHECK_THAT(out.mismatch(for_each_element(out, expected)), Equals(""));
    }
}

TEST_CASE("rows that many blocks share go in pieces", "[gpu]") {
    need_gpu();
    constexpr int64_t outer = 3001, length = 4096, inner = 2;
    Array x = integers(SYLVITE_BF16, {outer + length * inner}, SYLVITE_DEVICE, -3, 3),
          out(SYLVITE_F32, {outer, inner}, SYLVITE_DEVICE);
    Tensor view(x.tensor().data, SYLVITE_BF16, {outer, length, inner});
    view.strides[0] = 1;
    Choice choice;
    Options options;
    options.choice = &choice;
    options.batch_invariant = true;
    reduce(view, SYLVITE_SUM, 1, out.tensor(), options);
    CHECK((choice.scratch_bytes > size_t{60} << 20 && choice.scratch_bytes < size_t{65} << 20));
    const Values values = x.values();
    const auto total = [&](int64_t i) {
        double sum = 0;
        for (int64_t j = 0; j < length; j++) sum += values[i / inner + j * inner + i % inner];
        return sum;
    };
    CHECK_THAT(out.mismatch(for_each_element(out, total)), Equals(""));
}

} // namespace
} // namespace sylvite::oracle
