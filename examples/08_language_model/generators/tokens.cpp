// From tokens to the residual stream, and from logits back to tokens.
#include "formulas.h"

/// Starts a residual stream from some rows of a table.
class Embed : public Generator<Embed> {
public:
    Input<Buffer<bfloat16_t, 2>> table{"table"};
    Input<Buffer<int, 1>> rows{"rows"};

    void configure() { outputs.declare(*this); }

    void generate() {
        const Var n("n"), m("m");
        Func chosen;
        chosen(n, m) = wide(table(n, clamp(rows(m), 0, table.dim(1).extent() - 1)));
        outputs.define(chosen);
    }
    void schedule() { schedule_blocks(sylvite::Schedule(get_pipeline()), outputs.all()); }

private:
    StreamOutputs outputs;
};

/// The largest of the logits plus Gumbel noise is a draw from their softmax. It gives -1 if they are not finite.
class Sample : public Generator<Sample> {
public:
    Input<Buffer<float, 2>> logits{"logits"};
    Input<Buffer<int, 1>> seeds{"seeds"};
    Input<float> temperature{"temperature"};
    Output<Buffer<int, 1>> tokens{"tokens"};

    void generate() {
        const Var n("n"), m("m");
        const RDom r(0, logits.dim(0).extent());
        const Expr bits = mixed(mixed(cast<uint32_t>(n)) ^ cast<uint32_t>(seeds(m)));
        const Expr uniform = (wide(bits >> 9) + 0.5F) / (1 << 23), infinity = Float(32).max();
        Func score, best;
        score(n, m) = select(is_nan(logits(n, m)), infinity,
                             logits(n, m) - select(temperature > 0, temperature * log(-log(uniform)), 0.0F));
        best(m) = argmax(score(r, m));
        tokens(m) = select(abs(best(m)[1]) < infinity, best(m)[0], -1);
    }
    void schedule() { schedule_row_totals(sylvite::Schedule(get_pipeline()), {tokens}); }

private:
    /// MurmurHash3's finalizer.
    static Expr mixed(Expr bits) {
        bits = (bits ^ bits >> 16) * Expr(0x85ebca6bU);
        bits = (bits ^ bits >> 13) * Expr(0xc2b2ae35U);
        return bits ^ bits >> 16;
    }
};

HALIDE_REGISTER_GENERATOR(Embed, embed)
HALIDE_REGISTER_GENERATOR(Sample, sample)
