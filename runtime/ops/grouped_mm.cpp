#include <sylvite/grouped_mm.h>

#include "runtime/ops/fp8_scales.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList grouped_mm_pipelines;

namespace {

/// A checked operand, with k last.
struct GroupedOperand {
    const char *scale_name;
    const sylvite_tensor *given_scales;
    bool k_first; // As the caller has it.
    Tensor matrices;

    [[nodiscard]] bool is_stack() const { return matrices.rank == 3; }
    [[nodiscard]] int64_t rows() const { return from_end(matrices, 2); }
    [[nodiscard]] int64_t k() const { return from_end(matrices, 1); }
    [[nodiscard]] Scales scales() const {
        return checked_scales(scale_name, given_scales, rows(), k(), k_first, matrices.memory);
    }

    /// PyTorch has those of a matrix that is cut along k end to end.
    [[nodiscard]] Scales scales_for_each(int64_t groups) const {
        const sylvite_tensor *given = given_scales;
        Tensor scales = given != nullptr ? checked_tensor(scale_name, given) : matrices;
        if (given != nullptr && !is_stack() && scales.rank == 1 && scales.shape[0] == groups * rows()) {
            scales = broadcast(scales, {groups, scales.shape[0]});
            std::tie(scales.shape[1], scales.strides[0]) = std::pair(rows(), rows() * scales.strides[1]);
            given = &scales;
        }
        return checked_stacked_scales(scale_name, given, groups, rows(), k(), k_first, matrices.memory);
    }
};

class GroupedProduct {
public:
    /// The types are checked already.
    GroupedProduct(const sylvite_scaled_grouped_mm_args &args, const Tensor &a, const Tensor &b, const Tensor &out)
        : a_{"scale_a", args.scale_a, false, a}, b_{"scale_b", args.scale_b, true, b}, out_(out), offs_(out),
          has_offs_(args.offs != nullptr), fast_accum_(args.fast_accum) {
        require_rank("a", a, 2, 3);
        require_rank("b", b, 2, 3);
        b_.matrices = b.transposed();
        const bool is_cut = !a_.is_stack() || !b_.is_stack();
        require(has_offs_ || !is_cut, "offs is NULL, but is required unless a and b both have 3 dimensions");
        require(!has_offs_ || is_cut, "offs is given, but a and b both have 3 dimensions, which leaves nothing to cut");
        offs_ = has_offs_ ? checked_tensor("offs", args.offs) : absent(SYLVITE_I32, a.memory, {a.shape[0]});
        require_type("offs", offs_, {SYLVITE_I32});
        require_rank("offs", offs_, 1, 1);
        require(groups() > 0 || !has_offs_, "offs.shape is [0], but there must be at least one group");
        if (a_.is_stack()) require_shape("a", a, {groups(), a_.rows(), a_.k()}, ", with a matrix for each of offs");
        if (b_.is_stack()) {
            require_shape("b", b, {groups(), a_.k(), b_.rows()},
                          ", with a matrix for each group, and a row for each column of a");
        } else {
            require_shape("b", b, {a_.k(), b_.rows()}, ", one row for each column of a");
        }
        if (a_.is_stack() == b_.is_stack()) {
            require_shape("out", out, {groups(), a_.rows(), b_.rows()}, ", with a product for each group");
        } else {
            require_shape("out", out, {a_.rows(), b_.rows()}, ", the shape of the product");
        }
    }

    void run(const sylvite_options *options) const {
        if (a_.is_stack() == b_.is_stack()) return run_sums(options);
        if (b_.is_stack()) return run_rows(a_, b_, out_, options);
        run_rows(b_, a_, out_.transposed(), options);
    }

private:
    [[nodiscard]] int64_t groups() const { return offs_.shape[0]; }
    [[nodiscard]] bool is_fp8() const { return a_.matrices.type == SYLVITE_E4M3; }
    [[nodiscard]] Tensor stored(const Tensor &out) const { return is_fp8() ? as_bits(out) : out; }

    void run_rows(const GroupedOperand &cut, const GroupedOperand &stack, const Tensor &out,
                  const sylvite_options *options) const {
        const Scales of_cut = cut.scales(), of_stack = stack.scales_for_each(groups());
        const std::string_view scaling = scaling_name(of_cut, of_stack, false);
        if (scaling == "groups")
            fail(SYLVITE_UNSUPPORTED, stack.scale_name, ".shape is ", Shape{shape_of(*stack.given_scales)},
                 ", but beside any scales along K, it must be by matrix or by 128x128 block");
        const Tensor result = stored(out);
        const std::array<const void *, 10> arguments = {
            &cut.matrices, &stack.matrices, &offs_,    &of_cut.values, &of_stack.values,
            &of_cut.rows,  &of_stack.rows,  &out.type, &fast_accum_,   &result};
        run_pipeline(is_fp8() ? find_pipeline(grouped_mm_pipelines, {"grouped_rows_fp8", scaling})
                              : find_pipeline(grouped_mm_pipelines, {"grouped_rows", sylvite_type_name(out.type)}),
                     arguments.data(), options);
    }

    void run_sums(const sylvite_options *options) const {
        if (groups() == 0) return;
        const auto checked = [&](const GroupedOperand &operand) {
            const Scales scales = operand.scales_for_each(groups());
            if (scales.varies_along_k)
                fail(SYLVITE_UNSUPPORTED, operand.scale_name, ".shape is ", Shape{shape_of(*operand.given_scales)},
                     ", but scales along K need one operand of 2 dimensions and one of 3");
            return std::pair(broadcast(operand.matrices, {groups(), operand.rows(), operand.k()}), scales);
        };
        const auto [a, of_a] = checked(a_);
        const auto [b, of_b] = checked(b_);
        const Tensor result = stored(out_);
        const std::array<const void *, 10> arguments = {&a,         &b,         &offs_,     &of_a.values, &of_b.values,
                                                        &of_a.rows, &of_b.rows, &out_.type, &has_offs_,   &result};
        run_pipeline(
            find_pipeline(grouped_mm_pipelines, {"grouped_sums", is_fp8() ? "fp8" : sylvite_type_name(out_.type)}),
            arguments.data(), options);
    }

    GroupedOperand a_, b_;
    Tensor out_, offs_;
    bool has_offs_, fast_accum_;
};

} // namespace

extern "C" sylvite_status sylvite_grouped_mm(const sylvite_tensor *given_a, const sylvite_tensor *given_b,
                                             const sylvite_tensor *offs, const sylvite_tensor *given_out,
                                             const sylvite_options *options) {
    return guarded(__func__, [&] {
        const Tensor a = checked_tensor("a", given_a), b = checked_tensor("b", given_b),
                     out = checked_tensor("out", given_out);
        require_type("a", a, {SYLVITE_BF16, SYLVITE_F16});
        require_type("b", b, {a.type}, ", as a's is");
        require_type("out", out, {a.type}, ", as a's is");
        Sized<sylvite_scaled_grouped_mm_args> unscaled;
        unscaled.offs = offs;
        GroupedProduct(unscaled, a, b, out).run(options);
    });
}

extern "C" sylvite_status sylvite_scaled_grouped_mm(const sylvite_scaled_grouped_mm_args *given,
                                                    const sylvite_options *options) {
    return guarded(__func__, [&] {
        const sylvite_scaled_grouped_mm_args &args = checked_struct("args", given);
        const Tensor a = checked_tensor("a", args.a), b = checked_tensor("b", args.b),
                     out = checked_tensor("out", args.out);
        require_type("a", a, {SYLVITE_E4M3});
        require_type("b", b, {SYLVITE_E4M3});
        require_type("out", out, {SYLVITE_BF16, SYLVITE_F16});
        GroupedProduct(args, a, b, out).run(options);
    });
}

} // namespace sylvite::runtime
