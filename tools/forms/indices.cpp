// Products whose indices are computed or loaded. The two-dimensional convolution is examples/06_convolution's.
#include "tools/forms/support.h"

namespace sylvite::forms {

struct Convolution3d : Generator<Convolution3d> {
    Bf16Input<5> volumes{"volumes"}, filters{"filters"};
    Input<int> stride{"stride"}, dilation{"dilation"}, padding{"padding"};
    Bf16Output<5> out{"out"};

    void generate() {
        const Var c("c"), x("x"), y("y"), z("z"), b("b");
        const RDom r(0, filters.dim(0).extent(), 0, filters.dim(1).extent(), 0, filters.dim(2).extent(), 0,
                     filters.dim(3).extent());
        const Expr width = volumes.dim(1).extent(), height = volumes.dim(2).extent(), depth = volumes.dim(3).extent();
        const Expr i = x * stride + r.y * dilation - padding, j = y * stride + r.z * dilation - padding,
                   k = z * stride + r.w * dilation - padding;
        const Expr inside = i >= 0 && i < width && j >= 0 && j < height && k >= 0 && k < depth;
        const Expr voxel = volumes(r.x, clamp(i, 0, width - 1), clamp(j, 0, height - 1), clamp(k, 0, depth - 1), b);
        out(c, x, y, z, b) = bf16(sum(select(inside, wide(voxel), 0.0F) * wide(filters(r.x, r.y, r.z, r.w, c))));
    }
};

struct GroupedKeys : Generator<GroupedKeys> {
    Bf16Input<3> query{"query"}, key{"key"};
    Bf16Output<3> out{"out"};

    void generate() {
        const Var j("j"), i("i"), h("h");
        const RDom r(0, query.dim(0).extent());
        out(j, i, h) = bf16(sum(wide(query(r, i, h)) * wide(key(r, j, h / 4))));
    }
};

struct GatheredRows : Generator<GatheredRows> {
    Bf16Input<2> x{"x"}, weight{"weight"};
    Input<Buffer<int, 1>> token{"token"};
    Bf16Output<2> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, x.dim(0).extent());
        out(n, m) = bf16(sum(wide(x(k, clamp(token(m), 0, x.dim(1).extent() - 1))) * wide(weight(k, n))));
    }
};

struct WeightByBatch : Generator<WeightByBatch> {
    Bf16Input<3> x{"x"}, weight{"weight"};
    Input<Buffer<int, 1>> chosen{"chosen"};
    Bf16Output<3> out{"out"};

    void generate() {
        const Var n("n"), m("m"), b("b");
        const RDom k(0, x.dim(0).extent());
        const Expr which = clamp(chosen(b), 0, weight.dim(2).extent() - 1);
        out(n, m, b) = bf16(sum(wide(x(k, m, b)) * wide(weight(k, n, which))));
    }
};

struct WeightByRow : Generator<WeightByRow> {
    Bf16Input<2> x{"x"};
    Bf16Input<3> weight{"weight"};
    Input<Buffer<int, 1>> expert{"expert"};
    Bf16Output<2> out{"out"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, x.dim(0).extent());
        const Expr which = clamp(expert(m), 0, weight.dim(2).extent() - 1);
        out(n, m) = bf16(sum(wide(x(k, m)) * wide(weight(k, n, which))));
    }
};

} // namespace sylvite::forms

HALIDE_REGISTER_GENERATOR(sylvite::forms::Convolution3d, convolution_3d)
HALIDE_REGISTER_GENERATOR(sylvite::forms::GroupedKeys, grouped_keys)
HALIDE_REGISTER_GENERATOR(sylvite::forms::GatheredRows, gathered_rows)
HALIDE_REGISTER_GENERATOR(sylvite::forms::WeightByBatch, weight_by_batch)
HALIDE_REGISTER_GENERATOR(sylvite::forms::WeightByRow, weight_by_row)
