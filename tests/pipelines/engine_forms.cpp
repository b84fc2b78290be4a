// What an inference engine's kernels need of their outputs.
#include "tests/pipelines/support.h"

/// Each row is scaled by a fold of its own. Some columns also go to the row's slot of a cache, unless that is negative.
class CachedProduct : public Generator<CachedProduct> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"}, weight{"weight"};
    Input<Buffer<float, 2>> parts{"parts"};
    Input<Buffer<int, 1>> slots{"slots"};
    Input<int> first{"first"};
    Output<Buffer<bfloat16_t, 2>> out{"out"}, cache{"cache"};

    void generate() {
        const Var n("n"), m("m");
        const RDom k(0, x.dim(0).extent()), part(0, parts.dim(0).extent());
        Func total("total"), scaled("scaled");
        product(n, m) += cast<float>(x(k, m)) * cast<float>(weight(k, n));
        total(m) += parts(part, m);
        scaled(n, m) = cast<bfloat16_t>(product(n, m) * total(m));
        out(n, m) = scaled(n, m);

        RDom each(first, cache.dim(0).extent(), 0, x.dim(1).extent());
        each.where(slots(each.y) >= 0);
        cache(n, m) = undef<bfloat16_t>();
        cache(each.x - first, clamp(slots(each.y), 0, cache.dim(1).extent() - 1)) = scaled(each.x, each.y);
        cache.update().allow_race_conditions();
        if (get_target().has_gpu_feature()) total.update().unroll(part, 4);
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        s.on(Sm::Hopper).tensor_cores(product).tile(128, 64, 64);
        s.on(Sm::Hopper).tensor_cores(product).tile(16, 64, 64).swap_operands().split_k(4);
        s.on(Sm::Hopper).tensor_cores(product).tile(80, 128, 64).swap_operands().narrow_to(64);
        s.on(Sm::Ampere).tensor_cores(product).tile(64, 64, 32);
        s.on(Sm::Ampere).tensor_cores(product).tile(8, 64, 128).streamed();
    }

private:
    Func product{"product"};
};

/// No other output uses the blocks' totals.
class BlockTotals : public Generator<BlockTotals> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"};
    Output<Buffer<float, 2>> doubled{"doubled"}, totals{"totals"};

    void generate() {
        const Var n("n"), m("m");
        const RDom r(0, 32);
        doubled(n, m) = 2 * cast<float>(x(n, m));
        totals(n, m) = sum(cast<float>(x(n * 32 + r, m)));
    }

    void schedule() { sylvite::schedule_blocks(sylvite::Schedule(get_pipeline()), {doubled, totals}); }
};

HALIDE_REGISTER_GENERATOR(CachedProduct, cached_product)
HALIDE_REGISTER_GENERATOR(BlockTotals, block_totals)
