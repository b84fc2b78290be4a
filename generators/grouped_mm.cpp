#include "generators/formats.h"
#include "generators/grouped_variants.h"

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

namespace {

/// `stored` as a float. FP8 is e4m3, and has a `scale`.
Expr operand_value(const Expr &stored, const Expr &scale) {
    return stored.type() == UInt(8) ? decode_e4m3(stored) * scale : cast<float>(stored);
}

} // namespace

/// Each group of a's rows meets its own matrix of b. `offs` holds the groups' ends.
class GroupedRows : public Generator<GroupedRows> {
public:
    GeneratorParam<Scaling> scaling{"scaling", Scaling::rows, scalings};

    Input<Buffer<void, 2>> a{"a"};
    Input<Buffer<void, 3>> b{"b"};
    Input<Buffer<int32_t, 1>> offs{"offs"};
    Input<Buffer<float, 2>> scale_a{"scale_a"};
    Input<Buffer<float, 3>> scale_b{"scale_b"};
    Input<int> scale_a_rows{"scale_a_rows"}, scale_b_rows{"scale_b_rows"}, out_type{"out_type"};
    Input<bool> fast_accum{"fast_accum"};
    Output<Buffer<void, 2>> out{"out"};

    void generate() {
        // A binary search for how many groups end at or before the row.
        const Expr groups = offs.dim(0).extent(), bits = 32 - count_leading_zeros(groups);
        const RDom bit(0, bits, "bit");
        passed(m) = 0;
        const Expr more = passed(m) | 1 << (bits - 1 - bit);
        passed(m) = select(more <= groups && offs(clamp(more - 1, 0, groups - 1)) <= m, more, passed(m));
        group(m) = passed(m);

        RDom k(0, a.dim(0).extent(), "k");
        k.where(group(m) < groups);
        const Expr g = clamp(group(m), 0, groups - 1);
        product(n, m) += operand_value(a(k, m), scale_at(scale_a, scale_a_rows, k, m, scaling, false)) *
                         operand_value(b(k, n, g), scale_at(scale_b, scale_b_rows, k, n, scaling, true, g));
        out(n, m) = narrow(product(n, m), out.type(), out_type);
    }

    void schedule() {
        for (OutputImageParam buffer :
             std::vector<OutputImageParam>{ImageParam(a), ImageParam(b), ImageParam(offs), ImageParam(scale_a),
                                           ImageParam(scale_b), Func(out).output_buffer()})
            buffer.dim(0).set_stride(Expr());
        group.compute_root();
        if (get_target().has_gpu_feature()) {
            const Var block("block"), thread("thread");
            group.gpu_tile(m, block, thread, 128, TailStrategy::GuardWithIf);
        }
        GroupedVariants variants(Schedule(get_pipeline()), product);
        if (a.type().bits() == 16) return variants.add_16_bit(false);
        variants.add_fp8(scaling == Scaling::rows ? Expr(fast_accum) : Expr());
    }

private:
    Var n{"n"}, m{"m"};
    Func passed{"passed"}, group{"group"}, product{"product"};
};

/// Each group is a product of its own, over its interval of k. Without `offs`, that is the whole of it.
class GroupedSums : public Generator<GroupedSums> {
public:
    Input<Buffer<void, 3>> a{"a"}, b{"b"};
    Input<Buffer<int32_t, 1>> offs{"offs"};
    Input<Buffer<float, 3>> scale_a{"scale_a"}, scale_b{"scale_b"};
    Input<int> scale_a_rows{"scale_a_rows"}, scale_b_rows{"scale_b_rows"}, out_type{"out_type"};
    Input<bool> has_offs{"has_offs"};
    Output<Buffer<void, 3>> out{"out"};

    void generate() {
        RDom k(0, a.dim(0).extent(), "k");
        k.where(k >= select(has_offs, select(g > 0, offs(max(g - 1, 0)), 0), 0));
        k.where(k < select(has_offs, offs(g), INT32_MAX));
        product(n, m, g) += operand_value(a(k, m, g), scale_at(scale_a, scale_a_rows, k, m, Scaling::rows, false, g)) *
                            operand_value(b(k, n, g), scale_at(scale_b, scale_b_rows, k, n, Scaling::rows, true, g));
        out(n, m, g) = narrow(product(n, m, g), out.type(), out_type);
    }

    void schedule() { GroupedVariants(Schedule(get_pipeline()), product).add_cut_along_k(a.type().bits() == 8); }

private:
    Var n{"n"}, m{"m"}, g{"g"};
    Func product{"product"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::GroupedRows, grouped_rows)
HALIDE_REGISTER_GENERATOR(sylvite::generators::GroupedSums, grouped_sums)
