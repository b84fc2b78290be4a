// Strides that need more than 32 bits. Only the elements of such a view are ever touched, so it costs addresses alone.
#include "abi/pipeline.h"
#include "planning/families.h"
#include "tests/runtime/support.h"
#include "transpose.h"

#include <cstring>
#include <sys/mman.h>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

/// Runs a call with the two slices of one tensor, along one dimension, far apart.
class Spreader {
public:
    static constexpr int64_t largest_stride = (int64_t{1} << 32) + 64;

    explicit Spreader(sylvite_memory memory) : memory_(memory) {
        constexpr size_t bytes = 2 * largest_stride + (size_t{1} << 26);
        if (memory == SYLVITE_DEVICE) {
            addresses_ = allocate_on_device(bytes);
            return;
        }
        void *mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        REQUIRE(mapped != MAP_FAILED);
        addresses_.reset(static_cast<char *>(mapped), [](char *first) { munmap(first, bytes); });
    }

    /// `tensor` has elements of one or two bytes, and positive strides. What `call` writes is copied back to it.
    void with_stride(const Tensor &tensor, int dim, int64_t stride, const std::function<void(const Tensor &)> &call) {
        REQUIRE(tensor.shape[dim] == 2);
        const auto bytes = static_cast<int64_t>(sylvite_type_bytes(tensor.type));
        int64_t span = 1;
        for (int d = 0; d < tensor.rank; d++) span += d == dim ? 0 : (tensor.shape[d] - 1) * tensor.strides[d];
        Tensor spread = tensor;
        spread.data = addresses_.get() + std::max<int64_t>(-stride, 0) * bytes;
        spread.strides[dim] = stride;
        const auto slice = [&](const Tensor &of, int i) {
            return static_cast<char *>(of.data) + i * of.strides[dim] * bytes;
        };
        const auto read = [&](const char *from) {
            std::vector<char> copy(span * bytes);
            move(copy.data(), from, copy.size());
            return copy;
        };
        const std::array before = {read(slice(tensor, 0)), read(slice(tensor, 1))};
        for (int i = 0; i < 2; i++) move(slice(spread, i), before.at(i).data(), before.at(i).size());
        call(spread);
        // The slices interleave where they came from, so only the bytes that changed go back.
        for (int i = 0; i < 2; i++) {
            const std::vector<char> after = read(slice(spread, i));
            std::vector<char> merged = read(slice(tensor, i));
            for (size_t at = 0; at < after.size(); at++)
                if (after[at] != before.at(i)[at]) merged[at] = after[at];
            move(slice(tensor, i), merged.data(), merged.size());
        }
    }

private:
    void move(char *to, const char *from, size_t bytes) const {
        if (memory_ == SYLVITE_HOST) {
            std::memcpy(to, from, bytes);
        } else {
            check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
        }
    }

    sylvite_memory memory_;
    std::shared_ptr<char> addresses_;
};

// The low words of these are 64, 1 and that of a positive number.
constexpr std::array<int64_t, 3> wide_strides = {Spreader::largest_stride, (int64_t{1} << 32) + 1,
                                                 -(int64_t{1} << 31) - 64};

TEST_ON_BOTH(wide_products, "any stride of any tensor of a product may be wide, in every variant") {
    Spreader spreader(memory);
    Choice choice;
    Options asking;
    asking.choice = &choice;
    const Array one = constant(SYLVITE_BF16, {1, 1}, memory, 1), result(SYLVITE_BF16, {1, 1}, memory);
    matmul(one.tensor(), one.tensor(), result.tensor(), asking);
    const std::vector<std::string> variants = variants_for(choice.pipeline, memory);

    for (const auto &[m, n, k] : {std::array<int64_t, 3>{2, 40, 24}, {40, 2, 24}, {24, 40, 2}}) {
        Array a = integers(SYLVITE_BF16, {2, m, k}, memory, -3, 3, {.transposed = k == 2}),
              b = integers(SYLVITE_BF16, {2, k, n}, memory, -2, 4, {.transposed = k != 2});
        const Values av = a.values(), bv = b.values();
        Values expected(2 * m * n);
        for (int64_t i = 0; i < 2 * m * n; i++)
            for (int64_t j = 0; j < k; j++) expected[i] += av[i / n * k + j] * bv[(i / (m * n) * k + j) * n + i % n];

        for (size_t turn = 0; turn < variants.size() * 9; turn++) {
            const size_t which = turn % 3;
            const int dim = static_cast<int>(turn / 3 % 3);
            for (const int64_t stride : wide_strides) {
                Array out(SYLVITE_BF16, {2, m, n}, memory);
                std::array tensors = {a.tensor(), b.tensor(), out.tensor()};
                if (tensors.at(which).shape[dim] != 2) continue;
                CAPTURE(m, n, k, variants[turn / 9], which, dim, stride);
                spreader.with_stride(Tensor(tensors.at(which)), dim, stride, [&](const Tensor &spread) {
                    tensors.at(which) = spread;
                    matmul(tensors[0], tensors[1], tensors[2], forcing(variants[turn / 9]));
                });
                CHECK_THAT(out.mismatch(expected), Equals(""));
            }
        }
    }
}

TEST_ON_BOTH(wide_rows, "any stride of a softmax's tensors may be wide") {
    Spreader spreader(memory);
    constexpr int64_t width = 1000;
    Array x = integers(SYLVITE_BF16, {2, 2, width}, memory, -4, 4);
    const Values values = x.values();
    for (const auto &[along, step, length] : {std::array<int64_t, 3>{0, 2 * width, 2}, {1, width, 2}, {2, 1, width}}) {
        Values expected(values.size()), slack(values.size());
        for (int64_t i = 0; i < x.size(); i++) {
            double total = 0;
            for (int64_t j = 0; j < length; j++) total += std::exp(values[i + (j - i / step % length) * step]);
            expected[i] = std::exp(values[i]) / total;
            slack[i] = 1e-5 * expected[i];
        }
        for (int turn = 0; turn < 4; turn++) {
            for (const int64_t stride : wide_strides) {
                CAPTURE(along, turn, stride);
                Array out(SYLVITE_BF16, {2, 2, width}, memory);
                std::array tensors = {x.tensor(), out.tensor()};
                spreader.with_stride(Tensor(tensors.at(turn % 2)), turn / 2, stride,
                                     [&, along = along](const Tensor &spread) {
                                         tensors.at(turn % 2) = spread;
                                         softmax(tensors[0], static_cast<int32_t>(along), tensors[1]);
                                     });
                CHECK_THAT(out.mismatch(expected, slack), Equals(""));
            }
        }
    }
}

TEST_CASE("all but a product's vectors take wide strides, and a loop nest refuses them") {
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        const std::string_view operation = pipeline->name;
        const auto has_loop_nests = [&](const char *prefix) { return operation.starts_with(prefix); };
        if (std::ranges::any_of(std::array{"sylvite_experts", "sylvite_route", "sylvite_grouped_rows"}, has_loop_nests))
            continue;
        for (const abi::ArgumentInfo &argument : std::span(pipeline->arguments, pipeline->argument_count)) {
            CAPTURE(pipeline->name, argument.name);
            const std::string_view name = argument.name;
            const bool is_small = name.starts_with("scale_") || name == "v_scale" || name == "offs" ||
                                  name.find("bias") != std::string_view::npos ||
                                  (operation.starts_with("sylvite_logit_gradients") && argument.rank == 1);
            if (argument.direction != abi::Direction::scalar && !is_small) CHECK(argument.takes_wide_strides);
        }
    }
    Tensor in(nullptr, SYLVITE_BF16, {2, 8}), out(nullptr, SYLVITE_BF16, {8, 2});
    in.strides[0] = Spreader::largest_stride;
    const Device device = planning::typical_device(90);
    Options options;
    options.dry_run = &device;
    CHECK(transpose(&in, &out, &options) == SYLVITE_UNSUPPORTED);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring(".strides[0] is 4294967360, but for this argument the limit"));
}

} // namespace
} // namespace sylvite::oracle
