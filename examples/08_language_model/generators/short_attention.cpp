// Attention for one query a sequence, over a few thousand keys in all. There the library's, which plans for any
// lengths, spends most of its time starting. This one is plain Halide: each block takes one run of keys for four heads.
#include "formulas.h"

class ShortAttention : public Generator<ShortAttention> {
public:
    GeneratorParam<int> size{"size", 128};
    Input<Buffer<bfloat16_t, 3>> q{"q"};
    Input<Buffer<bfloat16_t, 4>> pages{"pages"}; // The KV heads' keys, and then their values.
    Input<Buffer<int, 2>> page_table{"page_table"};
    Input<Buffer<int, 1>> lengths{"lengths"};
    Output<Buffer<bfloat16_t, 3>> out{"out"};

    void generate() {
        constexpr int slots = 32; // Of a page.
        const Expr kv_heads = pages.dim(1).extent() / 2, width = page_table.dim(0).extent();
        along = RDom(0, size / heads / 8);
        key = RDom(0, keys);
        run = RDom(0, (width * slots + keys - 1) / keys);
        shared_head(g) = g * heads / (q.dim(1).extent() / kv_heads);
        const Expr kv_head = clamp(shared_head(g), 0, kv_heads - 1);
        const Expr page =
            clamp(page_table(min(c * (keys / slots) + j / slots, width - 1), s), 0, pages.dim(3).extent() - 1);
        // As one Tuple, all that a block reads is on its way at once.
        loaded(d, j, c, g, s) = {pages(d, kv_head, j % slots, page), pages(d, kv_heads + kv_head, j % slots, page),
                                 q(d, g * heads + j % heads, s)};
        query(d, h, c, g, s) = wide(loaded(d, h, c, g, s)[2]) * (1 / std::sqrt(static_cast<float>(size)));
        const Expr element = p * (size / heads) + along * 8 + d;
        terms(d, h, j, p, c, g, s) += wide(loaded(element, j, c, g, s)[0]) * query(element, h, c, g, s);
        Expr of_lanes = terms(0, h, j, p, c, g, s);
        for (int lane = 1; lane < 8; lane++) of_lanes += terms(lane, h, j, p, c, g, s);
        quarter(j, h, p, c, g, s) = of_lanes;
        const Expr score = quarter(j, h, 0, c, g, s) + quarter(j, h, 1, c, g, s) + quarter(j, h, 2, c, g, s) +
                           quarter(j, h, 3, c, g, s);
        logit(j, h, c, g, s) = select(c * keys + j < lengths(s), score, -1e30F);
        peak(h, c, g, s) = -1e30F;
        peak(h, c, g, s) = max(peak(h, c, g, s), logit(key, h, c, g, s));
        weight(j, h, c, g, s) = {exp(logit(j, h, c, g, s) - peak(h, c, g, s)), peak(h, c, g, s)};
        const Expr own = weight(key, h, c, g, s)[0];
        mixed(d, h, c, g, s) = {0.0F, 0.0F};
        mixed(d, h, c, g, s) += {own * wide(loaded(d, key, c, g, s)[1]), own};
        const Expr total = mixed(d, h, c, g, s)[1];
        // A run's result, and the logarithm of its weight among the others.
        part(d, h, c, g, s) = {mixed(d, h, c, g, s)[0] / total, weight(0, h, c, g, s)[1] + log(total)};

        gathered(d, c, h, s) = part(d, h % heads, c, h / heads, s);
        highest(d, h, s) = -1e30F;
        highest(d, h, s) = max(highest(d, h, s), gathered(d, run, h, s)[1]);
        const Expr share = exp(gathered(d, run, h, s)[1] - highest(d, h, s));
        merged(d, h, s) = {0.0F, 0.0F};
        merged(d, h, s) += {share * gathered(d, run, h, s)[0], share};
        out(d, h, s) = bf16(merged(d, h, s)[0] / merged(d, h, s)[1]);
    }

    void schedule() {
        constexpr int threads = keys * heads;
        const Var thread("thread"), turn("turn"), lane("lane"), piece("piece");
        out.bound(d, 0, size).gpu_tile(d, piece, thread, 32).gpu_blocks(h, s);
        gathered.compute_at(out, piece).split(d, d, lane, 4).vectorize(lane).fuse(d, c, thread);
        gathered.split(thread, turn, thread, threads, TailStrategy::GuardWithIf).gpu_threads(thread);
        highest.compute_at(out, thread).update().unroll(run, 4, TailStrategy::GuardWithIf);
        merged.compute_at(out, thread);

        part.compute_root().bound(h, 0, heads).gpu_blocks(c, g, s);
        part.split(d, d, lane, size / keys).unroll(lane).fuse(d, h, thread).gpu_threads(thread);
        mixed.compute_at(part, thread).unroll(d).update().reorder(d, key).unroll(d).unroll(key, 8);
        weight.compute_at(part, c).fuse(j, h, thread).gpu_threads(thread);
        peak.compute_at(weight, thread).update().unroll(key, 16);
        logit.compute_at(part, c).fuse(j, h, thread).gpu_threads(thread);
        quarter.compute_at(part, c).reorder(h, j, p).unroll(h).fuse(j, p, thread).gpu_threads(thread);
        terms.compute_at(quarter, thread).vectorize(d).unroll(h).update().reorder(d, h, along).vectorize(d).unroll(h);
        query.compute_at(part, c).split(d, d, lane, size / keys).unroll(lane).fuse(d, h, thread).gpu_threads(thread);
        // Rows of 25 vectors start on different banks. They also leave room for only two blocks on a multiprocessor,
        // where more would crowd onto those that the previous kernel leaves first.
        loaded.compute_at(part, c).align_storage(d, 200).split(d, d, lane, 8).vectorize(lane).fuse(d, j, thread);
        loaded.split(thread, turn, thread, threads).unroll(turn).reorder(lane, turn, thread).gpu_threads(thread);
        shared_head.compute_at(loaded, thread);
    }

private:
    static constexpr int keys = 64, heads = 4;
    // Element, key, head, quarter of a head, run of keys, four heads, and sequence.
    Var d{"d"}, j{"j"}, h{"h"}, p{"p"}, c{"c"}, g{"g"}, s{"s"};
    RDom along, key, run;
    Func loaded{"loaded"}, query{"query"}, terms{"terms"}, quarter{"quarter"};
    Func logit{"logit"}, peak{"peak"}, weight{"weight"}, mixed{"mixed"}, part{"part"};
    Func shared_head{"shared_head"}, gathered{"gathered"}, highest{"highest"}, merged{"merged"};
};

HALIDE_REGISTER_GENERATOR(ShortAttention, short_attention)
