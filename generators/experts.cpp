#include "generators/activations.h"
#include "generators/four_bit.h"
#include "generators/grouped_variants.h"

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

/// A pair is one token with one of its experts. Pairs are sorted by expert, so that each weight meets its rows
/// together.
class Experts : public Generator<Experts> {
public:
    /// One product gives both the gate and up. Narrow weights have two, and learn their rows at each call.
    GeneratorParam<bool> interleaved{"interleaved", false};
    /// The weights are bytes, with scales of this type: float32 for FP8, uint8 for MXFP4, and x's for int4.
    GeneratorParam<bool> is_narrow{"is_narrow", false};
    GeneratorParam<Type> scale_type{"scale_type", Float(32)};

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

    void configure() {
        if (!is_narrow) return;
        for (const auto &[scales, name] :
             {std::pair<Scales *, std::string>(&of_gate_up, "gate_up"), {&of_down, "down"}})
            *scales = {add_input<Buffer<>>(name + "_scales", scale_type, 3),
                       add_input<Buffer<uint8_t, 3>>(name + "_zeros"), add_input<int>(name + "_scale_shift")};
        has_zeros = add_input<bool>("has_zeros");
        rows_alternate = add_input<bool>("rows_alternate");
    }

    void generate() {
        sort_pairs();
        const Expr inner = gate_up.dim(1).extent() / 2;
        const Expr entry = select(needs_sort(), sorted(m), key_at({min(m, chosen() - 1), 0}) << token_bits);
        const Expr token = min(entry & (most_tokens - 1), x.dim(1).extent() - 1);
        const Expr expert = clamp(entry >> token_bits, 0, experts() - 1);
        RDom k(0, x.dim(0).extent(), "k"), i(0, inner, "i");
        for (RDom *terms : {&k, &i}) terms->where(entry >> token_bits < experts());
        const auto project = [&](Func product, const Expr &row) {
            product(n, m) += cast<float>(x(k, token)) * element_of(gate_up, of_gate_up, k, row, expert);
            return product;
        };
        const auto biased = [&](const Expr &sum, const Expr &row) {
            return sum + select(has_gate_up_bias, cast<float>(gate_up_bias(row, expert)), 0.0F);
        };
        const Expr gate_row = is_narrow ? n * select(*rows_alternate, 2, 1) : n;
        const Expr up_row = gate_row + (is_narrow ? select(*rows_alternate, 1, inner) : inner);
        const Func first = project(Func("first_product"), gate_row);
        const Expr gate = interleaved ? biased(first(2 * n, m), 2 * n) : biased(first(n, m), gate_row);
        const Expr up = interleaved ? biased(first(2 * n + 1, m), 2 * n + 1)
                                    : biased(project(Func("up_product"), up_row)(n, m), up_row);
        hidden(n, m) = cast(x.type(), gated(min(gate, limit), clamp(up, -limit, limit)));

        Func second("second_product");
        second(n, m) += cast<float>(hidden(i, m)) * element_of(down, of_down, i, n, expert);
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
        for (const Scales &scales : is_narrow ? std::vector{of_gate_up, of_down} : std::vector<Scales>()) {
            scales.values->dim(0).set_stride(Expr());
            scales.zeros->dim(0).set_stride(Expr());
        }
        out.dim(0).set_min(0);
        for (Func stored : {below, placed, sorted, hidden, result}) stored.compute_root();
        if (!get_target().has_gpu_feature()) return;

        const Schedule schedule(get_pipeline());
        placed.bound(p, 0, chunk);
        schedule_count(below, for_below);
        schedule_count(placed, for_placed);
        const RVar block("block"), thread("thread");
        sorted.update().allow_race_conditions().gpu_tile(each_pair, block, thread, 128, TailStrategy::GuardWithIf);
        schedule_product(schedule, hidden, true);
        schedule_product(schedule, result, false);

        const Var run("run"), lane("lane"), runs("runs"), own_run("own_run");
        out.specialize(out.dim(0).stride() == 1 && out.dim(0).extent() % 8 == 0)
            .split(n, run, lane, 8, TailStrategy::RoundUp)
            .vectorize(lane)
            .gpu_tile(run, runs, own_run, 128, TailStrategy::GuardWithIf)
            .gpu_blocks(m)
            .never_partition_all()
            .specialize(needs_sort());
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

    /// A narrow weight's.
    struct Scales {
        Input<Buffer<>> *values = nullptr;
        Input<Buffer<uint8_t, 3>> *zeros = nullptr;
        Input<int> *shift = nullptr; // For FP8, 1 << this rows share a scale. For int4, it is the `Grouping`'s.
    };

    [[nodiscard]] bool is_fp8() const { return is_narrow && scale_type.value() == Float(32); }

    Expr element_of(Input<Buffer<void, 3>> &stored, const Scales &scales, const Expr &k, const Expr &row,
                    const Expr &expert) {
        if (!is_narrow) return cast<float>(stored(k, row, expert));
        if (!is_fp8())
            return Grouping{*scales.shift, *has_zeros}.decode(stored, *scales.values, *scales.zeros, k, row, expert);
        const Expr block = clamp(row >> *scales.shift, 0, scales.values->dim(1).extent() - 1);
        return decode_e4m3(stored(k, row, expert)) * (*scales.values)(k / 128, block, expert);
    }

    /// A lone token's experts differ, or may as well.
    Expr needs_sort() { return x.dim(1).extent() > 1; }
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
    Expr key_at(const std::vector<Expr> &place) {
        const Expr id = select(has_i64_ids, cast<int>(clamp(ids_64(place), -1, INT32_MAX)), ids_32(place));
        return select(id < 0, experts(), min(id, experts()));
    }

    /// It is 0 if the key is out of range. With a select, its load would wait for the key's.
    Expr weight_at(const std::vector<Expr> &place, const Expr &key) {
        const Expr weight = select(has_f32_weights, weights_32(place), cast<float>(weights_16(place)));
        return reinterpret<float>(reinterpret<int>(weight) & (key - experts()) >> 31);
    }

    /// A pair's key and then its place in the chunk, as one number.
    void define_ranks(Count &count) {
        count.ranks(p, c) = select(c * chunk + p < pairs(), key_at(place_of(c * chunk + p)) * chunk + p, INT32_MAX);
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
        placed(p, c) = {in_own_chunk + in_other_chunks, key, weight_at(place_of(c * chunk + p), key)};

        each_pair = RDom(0, pairs(), "each_pair");
        sorted(m) = undef<int>();
        sorted(position(each_pair)) = placed_at(each_pair)[1] << token_bits | each_pair / chosen();
    }

    /// Column `n` of what the token `m` gets from the expert in `slot`.
    Expr weighted(const Expr &slot) {
        const Expr pair = m * chosen() + min(slot, chosen() - 1);
        const std::vector<Expr> place = {min(slot, chosen() - 1), m};
        const Expr weight = select(needs_sort(), placed_at(pair)[2], weight_at(place, key_at(place)));
        const Expr row = select(needs_sort(), position(pair), pair);
        return select(weight != 0 && slot < chosen(), weight * cast<float>(result(n, row)), 0.0F);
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

    void schedule_product(const Schedule &schedule, const Func &product, bool gathers) {
        GroupedVariants variants(schedule, product);
        if (!is_narrow) return variants.add_16_bit(gathers);
        if (is_fp8()) return variants.add_weight_only();
        variants.add_decoded();
    }

    Scales of_gate_up, of_down;
    Input<bool> *has_zeros = nullptr, *rows_alternate = nullptr;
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
