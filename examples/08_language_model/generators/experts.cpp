// Adds a mixture of experts to the residual stream. A pair is a token with one of its experts.
#include "schedules.h"

class Experts : public Generator<Experts> {
public:
    GeneratorParam<Format> format{"format", Format::bf16, formats};
    Input<Buffer<bfloat16_t, 2>> x{"x"};
    Input<Buffer<float, 2>> squares{"squares"};
    Input<float> eps{"eps"};
    Input<Buffer<int, 1>> ids{"ids"}; // Of each pair's expert.
    Input<Buffer<float, 2>> shares{"shares"};
    Input<Buffer<bfloat16_t, 2>> before{"before"};

    void configure() {
        gate_up.declare(*this, "gate_up", 3);
        down.declare(*this, "down", 3);
        outputs.declare(*this);
    }

    void generate() {
        constexpr int pair_bits = 18, most_chosen = 8;
        const Expr pairs = ids.dim(0).extent(), chosen = shares.dim(0).extent(), tokens = x.dim(1).extent();
        const Expr width = x.dim(0).extent(), inner = gate_up.rows() / 2;
        const RDom other(0, pairs), k(0, width), i(0, inner);

        // Sorted by expert, the pairs read each weight once. A lone token's experts all differ.
        const auto key = [&](const Expr &pair) { return ids(pair) << pair_bits | pair; };
        const auto row_of = [&](const Expr &pair) {
            return select(tokens == 1, pair, clamp(place(pair), 0, pairs - 1));
        };
        place(m) = sum(select(key(other) < key(m), 1, 0));
        each_pair = RDom(0, pairs);
        sorted(m) = undef<int>();
        sorted(clamp(place(each_pair), 0, pairs - 1)) = key(each_pair);
        const Expr entry = select(tokens == 1, ids(m) << pair_bits, sorted(m));
        const Expr token = clamp((entry & ((1 << pair_bits) - 1)) / chosen, 0, tokens - 1);
        const Expr expert = clamp(entry >> pair_bits, 0, gate_up.codes->dim(2).extent() - 1);

        Func gate, up, second, after;
        gate(n, m) += wide(x(k, token)) * gate_up(k, n, expert);
        up(n, m) += wide(x(k, token)) * gate_up(k, inner + n, expert);
        const Expr factor = inverse_rms(squares, width, eps, get_target())(token), opening = gate(n, m) * factor;
        hidden(n, m) = bf16(opening / (1 + exp(-opening)) * (up(n, m) * factor));
        second(n, m) += wide(hidden(i, m)) * down(i, n, expert);
        result(n, m) = bf16(second(n, m));

        // A row kernel takes no second loop, so the sum over a token's experts is written out.
        Expr total = wide(before(n, m));
        for (int j = 0; j < most_chosen; j++) {
            const Expr own = min(j, chosen - 1);
            total += select(j < chosen, 1.0F, 0.0F) * shares(own, m) * wide(result(n, row_of(m * chosen + own)));
        }
        after(n, m) = total;
        outputs.define(after);
    }

    void schedule() {
        sylvite::Schedule s(get_pipeline());
        for (Func stored : {sorted, hidden, result}) stored.compute_root();
        schedule_row_totals(s, {place});
        schedule_grouped_product(s, hidden, format);
        schedule_grouped_product(s, result, format);
        s.on(sylvite::Sm::Ampere).row_kernel(outputs.all()).vectors(1).aligned().when(x.dim(1).extent() == 1);
        s.on(sylvite::Sm::Ampere).row_kernel(outputs.all()).vectors(1).aligned();
        if (!get_target().has_gpu_feature()) return;
        const RVar some("some"), one("one");
        sorted.update().allow_race_conditions().gpu_tile(each_pair, some, one, 128, TailStrategy::GuardWithIf);
    }

private:
    Var n{"n"}, m{"m"};
    RDom each_pair;
    Weight gate_up, down;
    StreamOutputs outputs;
    Func place{"place"}, sorted{"sorted"}, hidden{"hidden"}, result{"result"};
};

HALIDE_REGISTER_GENERATOR(Experts, experts)
