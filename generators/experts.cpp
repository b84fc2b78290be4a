#include "generators/activations.h"

#include <sylvite/hand_schedules.h>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

/// A pair is one token with one of its experts. Pairs are sorted by expert, so that each weight meets its rows
/// together.
class Experts : public Generator<Experts> {
public:
    GeneratorParam<bool> interleaved{"interleaved", false};

    Input<Buffer<void, 2>> x{"x"};
    Input<Buffer<void, 3>> gate_up{"gate_up"}, down{"down"};
    Input<Buffer<void, 2>> gate_up_bias{"gate_up_bias"}, down_bias{"down_bias"};
    Input<Buffer<int32_t, 2>> ids_32{"ids"};
    Input<Buffer<int64_t, 2>> ids_64{"i64_ids"};
    Input<Buffer<void, 2>> weights_16{"weights"};
    Input<Buffer<float, 2>> weights_32{"f32_weights"};
    Input<bool> has_i64_ids{"has_i64_ids"}, has_f32_weights{"has_f32_weights"};
    Input<bool> has_gate_up_bias{"has_gate_up_bias"}, has_down_bias{"has_down_bias"}, gpt_oss_gate{"gpt_oss_gate"};
    Input<int> activation{"activation"};
    Input<float> limit{"limit"};
    Output<Buffer<void, 2>> out{"out"};

    void generate() {
        sort_pairs();
        const Expr inner = down.dim(0).extent();
        const Expr token = min(sorted(m) & (most_tokens - 1), x.dim(1).extent() - 1);
        const Expr expert = clamp(sorted(m) >> token_bits, 0, experts() - 1);
        const RDom k(0, x.dim(0).extent(), "k"), i(0, inner, "i");
        const auto project = [&](Func product, const Expr &row) {
            product(n, m) += cast<float>(x(k, token)) * cast<float>(gate_up(k, row, expert));
            return product;
        };
        const auto biased = [&](const Expr &sum, const Expr &row) {
            return sum + select(has_gate_up_bias, cast<float>(gate_up_bias(row, expert)), 0.0F);
        };
        const Func first = project(Func("first_product"), n);
        const Expr gate = interleaved ? biased(first(2 * n, m), 2 * n) : biased(first(n, m), n);
        const Expr up = interleaved ? biased(first(2 * n + 1, m), 2 * n + 1)
                                    : biased(project(Func("up_product"), n + inner)(n, m), n + inner);
        hidden(n, m) = cast(x.type(), gated(min(gate, limit), clamp(up, -limit, limit)));

        Func second("second_product");
        second(n, m) += cast<float>(hidden(i, m)) * cast<float>(down(i, n, expert));
        result(n, m) = cast(x.type(), second(n, m) + select(has_down_bias, cast<float>(down_bias(n, expert)), 0.0F));

        // Several of a token's results are on their way at once.
        const RDom round(0, (chosen() + slots_at_once - 1) / slots_at_once, "round");
        Expr some = weighted(round * slots_at_once);
        for (int slot = 1; slot < slots_at_once; slot++) some += weighted(round * slots_at_once + slot);
        out(n, m) = cast(out.type(), sum(some, "total"));
    }

    void schedule() {
        for (OutputImageParam buffer : std::vector<OutputImageParam>{
                 ImageParam(x), ImageParam(gate_up), ImageParam(down), ImageParam(gate_up_bias), ImageParam(down_bias),
                 ImageParam(ids_32), ImageParam(ids_64), ImageParam(weights_16), ImageParam(weights_32),
                 Func(out).output_buffer()})
            buffer.dim(0).set_stride(Expr());
        out.dim(0).set_min(0);
        for (Func stored : {below, placed, sorted, hidden, result}) stored.compute_root();
        if (!get_target().has_gpu_feature()) return;

        Schedule schedule(get_pipeline());
        placed.bound(p, 0, chunk);
        schedule_count(below, for_below);
        schedule_count(placed, for_placed);
        const RVar block("block"), thread("thread");
        sorted.update().allow_race_conditions().gpu_tile(each_pair, block, thread, 128, TailStrategy::GuardWithIf);
        schedule_grouped(schedule, hidden, 1);
        schedule_grouped(schedule, result, 2);

        const Var run("run"), lane("lane"), runs("runs"), own_run("own_run");
        out.specialize(out.dim(0).stride() == 1 && out.dim(0).extent() % 8 == 0)
            .split(n, run, lane, 8, TailStrategy::RoundUp)
            .vectorize(lane)
            .gpu_tile(run, runs, own_run, 128, TailStrategy::GuardWithIf)
            .gpu_blocks(m)
            .never_partition_all();
        out.gpu_tile(n, runs, own_run, 128, TailStrategy::GuardWithIf).gpu_blocks(m).never_partition_all();
    }

private:
    static constexpr int token_bits = 18, most_tokens = 1 << token_bits;
    static constexpr int chunk = 256; // Pairs that are compared one by one.
    static constexpr int at_once = 8, slots_at_once = 4;

    struct Count {
        Func ranks{"ranks"}, total{"count"};
        RDom r;
    };

    Expr experts() { return down.dim(2).extent(); }
    Expr chosen() { return ids_32.dim(0).extent(); }
    Expr pairs() { return chosen() * x.dim(1).extent(); }
    FuncRef placed_at(const Expr &pair) { return placed(pair % chunk, pair / chunk); }
    Expr position(const Expr &pair) { return clamp(placed_at(pair)[0], 0, pairs() - 1); }
    /// In `ids` and `weights`.
    std::vector<Expr> place_of(const Expr &pair) {
        return {pair % chosen(), clamp(pair / chosen(), 0, x.dim(1).extent() - 1)};
    }

    /// A pair's expert. One that is out of range becomes one past the last.
    Expr key_of(const Expr &pair) {
        const Expr id =
            select(has_i64_ids, cast<int>(clamp(ids_64(place_of(pair)), -1, INT32_MAX)), ids_32(place_of(pair)));
        return select(id < 0, experts(), min(id, experts()));
    }

    /// A pair's key and then its place in the chunk, as one number.
    void define_ranks(Count &count) {
        count.ranks(p, c) = select(c * chunk + p < pairs(), key_of(c * chunk + p) * chunk + p, INT32_MAX);
    }

    /// How many ranks of the chunk `c` are less than `bound`.
    Expr count_below(Count &count, const Expr &bound) {
        count.r = RDom(0, at_once, 0, (min(pairs(), chunk) + at_once - 1) / at_once, "r");
        const Expr other = min(count.r.y * at_once, chunk - at_once) + count.r.x;
        count.total(p, c) += select(count.ranks(other, c) < bound, 1, 0);
        return count.total(p, c);
    }

    /// A stable counting sort: a pair's position is the number of those that go before it.
    void sort_pairs() {
        for (Count *count : {&for_below, &for_placed}) define_ranks(*count);
        below(p, c) = count_below(for_below, p * chunk);
        const Expr chunks = (pairs() + chunk - 1) / chunk, rank = for_placed.ranks(p, c), key = rank / chunk;
        const Expr in_own_chunk = count_below(for_placed, rank);
        const RDom r(0, chunks, "other_chunk");
        const Expr in_other_chunks =
            sum(select(chunks > 1, select(r == c, 0, below(clamp(key + select(r < c, 1, 0), 0, experts() + 1), r)), 0),
                "others");
        const std::vector<Expr> place = place_of(c * chunk + p);
        const Expr weight = select(has_f32_weights, weights_32(place), cast<float>(weights_16(place)));
        placed(p, c) = {in_own_chunk + in_other_chunks, key, select(key < experts(), weight, 0.0F)};

        each_pair = RDom(0, pairs(), "each_pair");
        sorted(m) = undef<int>();
        sorted(position(each_pair)) = placed_at(each_pair)[1] << token_bits | each_pair / chosen();
    }

    /// Column `n` of what the token `m` gets from the expert in `slot`.
    Expr weighted(const Expr &slot) {
        const Expr pair = m * chosen() + min(slot, chosen() - 1);
        const Expr weight = placed_at(pair)[2];
        return select(weight != 0 && slot < chosen(), weight * cast<float>(result(n, position(pair))), 0.0F);
    }

    Expr gated(const Expr &gate, const Expr &up) {
        return select(gpt_oss_gate, (up + 1.0F) * (gate / (1.0F + exp(-1.702F * gate))),
                      activate(activation, gate) * up);
    }

    /// A block keeps its chunk's ranks in shared memory.
    void schedule_count(Func user, Count &count) {
        const Var block("block"), thread("thread");
        user.gpu_tile(p, block, thread, chunk, TailStrategy::RoundUp).gpu_blocks(c);
        count.ranks.compute_at(user, block).bound_extent(p, chunk).gpu_threads(p);
        count.total.compute_at(user, thread).update().unroll(count.r.x);
    }

    /// A `cluster` shares rows, which only TMA can do.
    static void schedule_grouped(Schedule schedule, const Func &product, int cluster) {
        const auto on = [&](Sm family) { return schedule.on(family).tensor_cores(product); };
        on(Sm::Hopper).tile(128, 256, 64);
        on(Sm::Hopper).tile(128, 128, 64).cluster(1, cluster).ping_pong();
        on(Sm::Hopper).tile(64, 128, 64);
        on(Sm::Hopper).tile(64, 64, 64).stages(12);
        on(Sm::Ampere).tile(128, 128, 32).stages(4);
        on(Sm::Ampere).tile(32, 64, 64).stages(4);
    }

    Var n{"n"}, m{"m"}, p{"p"}, c{"c"};
    Count for_below, for_placed;
    RDom each_pair;
    Func below{"below"};   // How many of a chunk's pairs have a lesser key.
    Func placed{"placed"}; // Each pair's position, key and weight.
    Func sorted{"sorted"}; // Each position's expert, and in the low bits its token.
    Func hidden{"hidden"}, result{"result"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Experts, experts)
