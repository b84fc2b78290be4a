// Chains in spellings unlike the shipped ones. tests/runtime/chains_test.cpp says what each must give.
#include "tests/pipelines/support.h"

namespace sylvite::pipelines {

struct ChainSpelling : Generator<ChainSpelling> {
    GeneratorParam<std::string> spelling{"spelling", ""};
    Input<Buffer<bfloat16_t, 3>> q{"q"}, k{"k"}, v{"v"};
    Input<Buffer<int, 1>> marks{"marks"}; // One for each query and each key.
    Output<Buffer<float, 3>> out{"out"};
    Output<Buffer<float, 2>> extra{"extra"};

    void generate() {
        const Expr keys = k.dim(1).extent();
        key = RDom(0, keys, "key");
        kv_head = h * k.dim(2).extent() / q.dim(2).extent();
        const std::map<std::string, void (ChainSpelling::*)()> spellings = {{"normalised", &ChainSpelling::normalised},
                                                                            {"where", &ChainSpelling::where},
                                                                            {"documents", &ChainSpelling::documents},
                                                                            {"sigmoid", &ChainSpelling::sigmoid},
                                                                            {"turned", &ChainSpelling::turned}};
        (this->*spellings.at(spelling))();
    }

    void schedule() {
        if (using_autoscheduler()) return;
        Schedule schedule(get_pipeline());
        const auto variant = [&](Sm family, int rows) {
            return schedule.on(family).chain({out, extra}).tile(rows).sizes(64, 64);
        };
        if (spelling.value() == "normalised" || spelling.value() == "turned") {
            variant(Sm::Ampere, 32).any_size();
            variant(Sm::Hopper, 32).any_size();
        } else {
            variant(Sm::Ampere, 64);
        }
        variant(Sm::Hopper, 64).gather();
        if (spelling.value() == "normalised" || spelling.value() == "sigmoid") variant(Sm::Hopper, 128);
        if (spelling.value() == "where") variant(Sm::Hopper, 64).gather().paired();
        variant(Sm::Hopper, 16).streamed();
        if (spelling.value() == "turned") variant(Sm::Ampere, 16).tile(16, 64).streamed();
    }

private:
    static Expr wide(const Expr &e) { return cast<float>(e); }
    static Expr rounded(const Expr &e) { return wide(cast<bfloat16_t>(e)); }
    Expr value(const Expr &at) { return wide(v(c, at, kv_head)); }

    void define_score(const Expr &size) {
        const RDom d(0, size, "d");
        score(j, i, h) = sum(wide(q(d, i, h)) * wide(k(d, j, kv_head)));
    }

    /// FP32 weights, divided before the second product, with the scale outside the difference.
    void normalised() {
        define_score(q.dim(0).extent());
        peak(i, h) = maximum(score(key, i, h));
        weight(j, i, h) = exp((score(j, i, h) - peak(i, h)) / 8);
        total(i, h) = sum(weight(key, i, h));
        out(c, i, h) = sum(weight(key, i, h) / total(i, h) * value(key));
        extra(i, h) = peak(i, h) - minimum(score(key, i, h));
    }

    /// Updates under where(), with a bound in memory, a bias, and powers of two.
    void where() {
        define_score(q.dim(0).extent());
        key.where(key < marks(i) || key < 3);
        Func logit("logit");
        logit(j, i, h) = score(j, i, h) * 0.125F + 0.01F * (h + 1) * (j - i);
        peak(i, h) = Float(32).min();
        peak(i, h) = max(peak(i, h), logit(key, i, h));
        total(i, h) += pow(2.0F, logit(key, i, h) - peak(i, h));
        out(c, i, h) += rounded(pow(2.0F, logit(key, i, h) - peak(i, h)) / total(i, h)) * value(key);
        extra(i, h) = peak(i, h);
    }

    /// An added mask that is no interval, and rows that see no key. Its sizes are fixed.
    void documents() {
        define_score(64);
        out.dim(0).set_bounds(0, 64);
        const Expr is_visible = marks(j) / 100 == marks(i) / 100 && !(j >= i);
        Func logit("logit");
        logit(j, i, h) = 0.125F * score(j, i, h) + select(is_visible, 0.0F, Float(32).min());
        peak(i, h) = maximum(logit(key, i, h));
        weight(j, i, h) = select(is_visible, exp(logit(j, i, h) - peak(i, h)), 0.0F);
        total(i, h) = sum(weight(key, i, h));
        out(c, i, h) = select(total(i, h) > 0, sum(rounded(weight(key, i, h)) * value(key)) / total(i, h), 0.0F);
        extra(i, h) = total(i, h);
    }

    /// No maximum, a band by abs(), and a factor for each key.
    void sigmoid() {
        define_score(q.dim(0).extent());
        weight(j, i, h) = select(abs(i - j) < 70, (marks(j) % 3) / (1 + exp(-score(j, i, h) / 8)), 0.0F);
        out(c, i, h) = sum(rounded(weight(key, i, h)) * value(key)) + c;
        extra(i, h) = sum(weight(key, i, h));
    }

    /// Computed operands: queries with their halves exchanged, and keys scaled by their marks.
    void turned() {
        const Expr size = q.dim(0).extent();
        const RDom d(0, size, "d");
        score(j, i, h) = sum(wide(q(clamp((d + size / 2) % size, 0, size - 1), i, h)) *
                             rounded(wide(k(d, j, kv_head)) * (marks(j) % 2 + 1)));
        peak(i, h) = maximum(score(key, i, h) / 16);
        total(i, h) = log(sum(exp(score(key, i, h) / 16 - peak(i, h)))) + peak(i, h);
        out(c, i, h) = sum(rounded(exp(score(key, i, h) / 16 - total(i, h))) * value(key));
        extra(i, h) = total(i, h);
    }

    Var c{"c"}, j{"j"}, i{"i"}, h{"h"};
    RDom key;
    Expr kv_head;
    Func score{"score"}, peak{"peak"}, weight{"weight"}, total{"total"};
};

} // namespace sylvite::pipelines

HALIDE_REGISTER_GENERATOR(sylvite::pipelines::ChainSpelling, chain_spelling)
