#include <sylvite/matmul.h>

#include "planning/families.h"
#include "runtime/ops/operation.h"
#include "runtime/options.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList matmul_pipelines;

namespace {

constexpr int full_rank = 4;

int64_t batch_size(const Tensor &tensor, int place) {
    return place <= tensor.rank ? from_end(tensor, place) : 1;
}

/// Batches that share b, and whose rows are evenly spaced, become one tall product, which reads b once.
void stack_batches(Tensor &a, Tensor &b, Tensor &out) {
    constexpr int row = full_rank - 2;
    for (int d = row - 1; d >= 0; d--) {
        const int64_t count = out.shape[d], rows = out.shape[row];
        const auto is_even = [&](const Tensor &t) { return rows == 1 || t.strides[d] == rows * t.strides[row]; };
        if (count <= 1 || b.strides[d] != 0 || count * rows > largest_extent || !is_even(a) || !is_even(out)) continue;
        for (Tensor *t : {&a, &out}) {
            if (rows == 1) t->strides[row] = t->strides[d];
            t->shape[row] *= count;
        }
        for (Tensor *t : {&a, &b, &out}) t->shape[d] = 1, t->strides[d] = 0;
    }
}

/// On the host, a call of several parts first runs them all dry, so that a bad one leaves nothing written.
Options as_dry_run(Options options) {
    static const Device any_device = planning::typical_device(planning::oldest_sm());
    options.dry_run = &any_device;
    return options;
}

Tensor one_batch(const Tensor &tensor, int64_t outer, int64_t inner) {
    Tensor batch = tensor;
    batch.data = static_cast<char *>(tensor.data) + (outer * tensor.strides[0] + inner * tensor.strides[1]) *
                                                        static_cast<int64_t>(sylvite_type_bytes(tensor.type));
    batch.shape[0] = batch.shape[1] = 1;
    return batch;
}

void matmul(const Tensor &a, const Tensor &b, const Tensor &out, const sylvite_options *options,
            bool takes_pointers = false) {
    require_type("a", a, {SYLVITE_BF16, SYLVITE_F16});
    require_type("b", b, {a.type}, ", as a's is");
    require_type("out", out, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
    require_rank("a", a, 2, full_rank);
    require_rank("b", b, 2, full_rank);
    const int64_t m = from_end(a, 2), k = from_end(a, 1), n = from_end(b, 1);
    require(from_end(b, 2) == k, "b.shape is ", Shape{shape_of(b)}, ", but b must have ", k, " rows, since a.shape is ",
            Shape{shape_of(a)});

    std::array<int64_t, full_rank> shape = {1, 1, m, n};
    for (int place = 3; place <= full_rank; place++) {
        const int64_t of_a = batch_size(a, place), of_b = batch_size(b, place);
        require(of_a == of_b || of_a == 1 || of_b == 1, "a.shape is ", Shape{shape_of(a)}, " and b.shape is ",
                Shape{shape_of(b)}, ", but their batch dimensions must be equal, or 1");
        shape[full_rank - place] = of_a == 1 ? of_b : of_a;
    }
    require_shape("out", out, std::span(shape).last(std::max(a.rank, b.rank)), ", the shape of the product");

    Tensor full_a = broadcast(a, {shape[0], shape[1], m, k}), full_b = broadcast(b, {shape[0], shape[1], k, n});
    Tensor full_out = broadcast(out, {shape[0], shape[1], m, n});
    if (!takes_pointers) stack_batches(full_a, full_b, full_out);
    const sylvite_pipeline &pipeline =
        find_pipeline(matmul_pipelines, {"matmul", sylvite_type_name(a.type), sylvite_type_name(out.type)});
    const auto run = [&](const Tensor &of_a, const Tensor &of_b, const Tensor &of_out, const sylvite_options *with) {
        const std::array<const void *, 3> arguments = {&of_a, &of_b, &of_out};
        run_pipeline(pipeline, arguments.data(), with, {}, takes_pointers);
    };
    // The CPU keeps all its sums in one intermediate, whose strides have 32 bits.
    if (out.memory != SYLVITE_HOST || element_count(out) <= largest_extent)
        return run(full_a, full_b, full_out, options);
    const Options wanted = checked_options(options), trial = as_dry_run(wanted);
    run(full_a, full_b, full_out, &trial);
    if (wanted.dry_run != nullptr) return;
    for (int64_t outer = 0; outer < full_out.shape[0]; outer++)
        for (int64_t inner = 0; inner < full_out.shape[1]; inner++)
            run(one_batch(full_a, outer, inner), one_batch(full_b, outer, inner), one_batch(full_out, outer, inner),
                &wanted);
}

Tensor checked_pointers(const char *name, const sylvite_tensor *given, int64_t count) {
    const Tensor matrix = checked_tensor(name, given);
    require_rank(name, matrix, 2, 2);
    require(reinterpret_cast<uintptr_t>(matrix.data) % sizeof(void *) == 0, name, ".data is ", matrix.data,
            ", but an array of pointers must start on a multiple of ", sizeof(void *), " bytes");
    require(matrix.data != nullptr || count == 0 || element_count(matrix) == 0, name, ".data is NULL, but ", name,
            " has elements");
    return matrix;
}

void matmul_pointers(int64_t count, const Tensor &a, const Tensor &b, const Tensor &out,
                     const sylvite_options *options) {
    require(!may_overlap_itself(out), "out.strides is ", Shape{{out.strides, 2}},
            ", but an output's elements must be distinct");
    if (a.memory != SYLVITE_HOST || b.memory != SYLVITE_HOST || out.memory != SYLVITE_HOST || count == 0) {
        const auto repeated = [&](const Tensor &t) { return broadcast(t, {count, t.shape[0], t.shape[1]}); };
        matmul(repeated(a), repeated(b), repeated(out), options, true);
        return;
    }
    const Options wanted = checked_options(options);
    for (const Options &pass : {as_dry_run(wanted), wanted}) {
        for (int64_t i = 0; i < count; i++) {
            const auto batch = [&](const char *name, Tensor t) {
                if (element_count(t) > 0) t.data = static_cast<void **>(t.data)[i];
                require(t.data != nullptr || element_count(t) == 0, name, ".data[", i, "] is NULL, but ", name,
                        " has elements");
                return t;
            };
            matmul(batch("a", a), batch("b", b), batch("out", out), &pass);
        }
    }
}

} // namespace

extern "C" sylvite_status sylvite_matmul(const sylvite_tensor *a, const sylvite_tensor *b, const sylvite_tensor *out,
                                         const sylvite_options *options) {
    return guarded(
        __func__, [&] { matmul(checked_tensor("a", a), checked_tensor("b", b), checked_tensor("out", out), options); });
}

extern "C" sylvite_status sylvite_matmul_pointers(int64_t count, const sylvite_tensor *a, const sylvite_tensor *b,
                                                  const sylvite_tensor *out, const sylvite_options *options) {
    return guarded(__func__, [&] {
        require(count >= 0 && count <= largest_extent, "count is ", count, ", but must be from 0 to ", largest_extent);
        matmul_pointers(count, checked_pointers("a", a, count), checked_pointers("b", b, count),
                        checked_pointers("out", out, count), options);
    });
}

} // namespace sylvite::runtime
