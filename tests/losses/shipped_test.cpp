// What the sweep does not reach of the shipped loss: known values, refusals, invariance and scratch memory.
#include "planning/families.h"
#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

TEST_ON_BOTH(known_losses, "zero logits give the logarithm of their count, and a bad target gives NaN") {
    const Array x = constant(SYLVITE_BF16, {2, 3, 64}, memory, 0), weight = constant(SYLVITE_BF16, {5, 64}, memory, 1);
    Array targets(SYLVITE_I64, {2, 3}, memory, {.align = 1}), out(SYLVITE_F32, {2, 3}, memory, {.align = 1}),
        lse(SYLVITE_F32, {2, 3}, memory, {.align = 1});
    targets.fill(Values{0, 4, 2, 5, -1, 0x1p32});
    linear_cross_entropy(x.tensor(), weight.tensor(), targets.tensor(), 2, out.tensor(), lse.tensor());
    const double all = std::log(5);
    CHECK_THAT(out.mismatch({all, all, 0, NAN, NAN, NAN}, Values(6, 1e-6)), Equals(""));
    CHECK_THAT(lse.mismatch(Values(6, all), Values(6, 1e-6)), Equals(""));
}

TEST_ON_BOTH(known_gradients, "each row's gradient takes its own upstream one") {
    const Array x = constant(SYLVITE_BF16, {2, 8}, memory, 0), weight = constant(SYLVITE_BF16, {4, 8}, memory, 1);
    const Array lse = constant(SYLVITE_F32, {2}, memory, std::log(4));
    Array targets(SYLVITE_I64, {2}, memory), upstream(SYLVITE_F32, {2}, memory), out(SYLVITE_BF16, {2, 4}, memory);
    logit_gradients(x.tensor(), weight.tensor(), targets.fill(Values{0, 1}).tensor(), lse.tensor(),
                    upstream.fill(Values{0, 2}).tensor(), out.tensor());
    CHECK_THAT(out.mismatch({0, 0, 0, 0, 0.5, -1.5, 0.5, 0.5}), Equals(""));
}

TEST_CASE("a loss names its bad argument, and writes nothing") {
    const Array operand = constant(SYLVITE_BF16, {4, 8}, SYLVITE_HOST, 1),
                classes = constant(SYLVITE_I64, {4}, SYLVITE_HOST, 1);
    Array losses(SYLVITE_F32, {4}, SYLVITE_HOST), sums(SYLVITE_F32, {4}, SYLVITE_HOST);
    const std::array good = {operand.tensor(), operand.tensor(), classes.tensor(), losses.tensor(), sums.tensor()};
    Tensor x = good[0], weight = good[1], targets = good[2], out = good[3], lse = good[4];
    const auto refuses = [&](const char *message) {
        CHECK_THROWS_WITH(linear_cross_entropy(x, weight, targets, -100, out, lse), ContainsSubstring(message));
        CHECK(losses.mismatch(Values(4, NAN)).empty());
        CHECK(sums.mismatch(Values(4, NAN)).empty());
        std::tie(x, weight, targets, out, lse) = std::tuple_cat(good);
    };
    x.type = SYLVITE_F32;
    refuses("x.type is f32, but must be bf16 or f16");
    weight.type = SYLVITE_F16;
    refuses("weight.type is f16, but must be bf16, as x's is");
    weight.shape[1] = 7;
    refuses("weight.shape is [4, 7], but must be [4, 8], to match x's last dimension");
    weight.shape[0] = 0;
    refuses("weight.shape is [0, 8], but there must be at least one class");
    targets.type = SYLVITE_I32;
    refuses("targets.type is i32, but must be i64");
    targets.shape[0] = 3;
    refuses("targets.shape is [3], but must be [4], one for each row of x");
    out.shape[0] = 3;
    refuses("out.shape is [3], but must be [4]");
    lse.type = SYLVITE_BF16;
    refuses("lse.type is bf16, but must be f32");
    lse = out;
    refuses("overlaps lse");
    CHECK(sylvite_linear_cross_entropy(&x, &weight, nullptr, 0, &out, nullptr, nullptr) == SYLVITE_INVALID_ARGUMENT);
    CHECK_THROWS_WITH(logit_gradients(x, weight, targets, lse, out, x),
                      ContainsSubstring("out.shape is [4, 8], but must be [4, 4]"));
}

TEST_CASE("the CPU takes many rows a few at a time, but checks them all first") {
    constexpr int64_t rows = 70, classes = 1 << 18;
    const Array x = constant(SYLVITE_BF16, {rows, 1}, SYLVITE_HOST, 1),
                weight = constant(SYLVITE_BF16, {classes, 1}, SYLVITE_HOST, 2);
    Array targets(SYLVITE_I64, {rows}, SYLVITE_HOST), room(SYLVITE_F32, {2 * rows - 1}, SYLVITE_HOST),
        out(SYLVITE_F32, {rows}, SYLVITE_HOST);
    targets.fill([](int64_t row) { return row % 3; });
    const auto *first = static_cast<const float *>(room.tensor().data);
    CHECK_THROWS_WITH(linear_cross_entropy(x.tensor(), weight.tensor(), targets.tensor(), 0,
                                           Tensor(first, SYLVITE_F32, {rows}, SYLVITE_HOST),
                                           Tensor(first + rows - 1, SYLVITE_F32, {rows}, SYLVITE_HOST)),
                      ContainsSubstring("overlaps lse"));
    CHECK_THAT(room.mismatch(Values(room.size(), NAN)), Equals(""));

    linear_cross_entropy(x.tensor(), weight.tensor(), targets.tensor(), 0, out.tensor());
    Values expected(rows, std::log(classes));
    for (int64_t row = 0; row < rows; row += 3) expected[row] = 0;
    CHECK_THAT(out.mismatch(expected, Values(rows, 1e-5)), Equals(""));
}

TEST_ON_BOTH(invariant_losses, "in the invariant mode, a row's loss has the same bits at any M") {
    const bool is_host = memory == SYLVITE_HOST;
    const int64_t m = is_host ? 33 : 1024, n = is_host ? 41 : 20011, k = 136;
    Random random(3);
    Array x(SYLVITE_BF16, {m, k}, memory), weight(SYLVITE_BF16, {n, k}, memory);
    for (Array *operand : {&x, &weight}) operand->fill([&](int64_t) { return random.bell() / 2; });
    const Array targets = integers(SYLVITE_I64, {m}, memory, 0, static_cast<int>(n) - 1);
    Options options;
    options.batch_invariant = true;
    const auto last_losses = [&](int64_t count) {
        const auto last_rows = [&](Tensor tensor) {
            tensor.data =
                static_cast<char *>(tensor.data) + (m - count) * tensor.strides[0] * sylvite_type_bytes(tensor.type);
            tensor.shape[0] = count;
            return tensor;
        };
        Array out(SYLVITE_F32, {count}, memory);
        linear_cross_entropy(last_rows(x.tensor()), weight.tensor(), last_rows(targets.tensor()), -1, out.tensor(), {},
                             options);
        return out.values();
    };
    const Values all = last_losses(m);
    for (const int64_t count : {1, 2, 17, 33, 128, 257})
        if (count < m) CHECK(last_losses(count) == Values(all.end() - count, all.end()));
}

TEST_CASE("a loss's scratch memory is bounded on every GPU, even if both operands are copied") {
    for (const sylvite_variant &variant : variants_of(shipped_pipelines().at(0))) {
        const Device device = planning::typical_device(std::stoi(variant.architecture + std::strlen("sm_")));
        for (const auto &[k, megabytes] : {std::pair<int64_t, size_t>(4096, 32), {4099, 160}}) {
            constexpr int64_t m = 1 << 17, n = 262144;
            ImaginaryMemory memory;
            Choice choice;
            Options options;
            options.dry_run = &device;
            options.choice = &choice;
            linear_cross_entropy(memory.place(SYLVITE_BF16, {m, k}, {.align = 1}),
                                 memory.place(SYLVITE_BF16, {n, k}, {.align = 1}), memory.place(SYLVITE_I64, {m}, {}),
                                 -100, memory.place(SYLVITE_F32, {m}, {}), {}, options);
            CAPTURE(device.sm, choice.variant);
            CHECK(choice.scratch_bytes >> 20 <= megabytes);
        }
    }
}

} // namespace
} // namespace sylvite::oracle
