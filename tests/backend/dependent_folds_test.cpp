// Folds of a product that use earlier folds, or pick a column.
#include "backend/routes/contraction/epilogue.h"
#include "backend/routes/contraction/match.h"
#include "backend/routes/directives.h"
#include "compiler/autoscheduler/partition.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace sylvite::backend {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Logits {
    ImageParam x{BFloat(16), 2, "x"}, w{BFloat(16), 2, "w"}, targets{Int(64), 1, "targets"};
    Param<int> count{"count"};
    Var n{"n"}, m{"m"};
    RDom k{0, x.dim(0).extent(), "k"}, c{0, w.dim(1).extent(), "c"};
    Func logit{"logit"}, peak{"peak"}, lse{"lse"}, out{"out"};
    std::unique_ptr<Algorithm> algorithm; // Of the last match.

    Logits() {
        logit(n, m) += cast<float>(x(k, m)) * cast<float>(w(k, n));
        peak(m) = maximum(logit(c, m));
        lse(m) = peak(m) + log(sum(exp(logit(c, m) - peak(m))));
    }

    Expr of_target() { return logit(clamp(cast<int>(targets(m)), 0, w.dim(1).extent() - 1), m); }

    Contraction match(const std::vector<Func> &outputs) {
        algorithm = std::make_unique<Algorithm>(Pipeline(outputs), true);
        return match_contraction(*algorithm, contraction_output(*algorithm, logit.function()));
    }

    /// The kernel's folds, in order.
    std::string folds(const std::vector<Func> &outputs) {
        std::vector<std::string> all;
        for (const ProductFold &fold : match(outputs).folds) {
            const char *plain = fold.fold == Fold::sum ? "sum" : "max";
            all.push_back(fold.peak ? concat("under ", *fold.peak) : fold.only_column.defined() ? "pick" : plain);
        }
        return join(all);
    }

    std::string folds_of(const Expr &value) {
        out = Func("out");
        out(m) = value;
        return folds({out});
    }

    Partition split() {
        algorithm = std::make_unique<Algorithm>(Pipeline(out), true);
        return partition(*algorithm, Estimates(*algorithm));
    }
};

TEST_CASE_METHOD(Logits, "a sum of exponentials follows the maximum that the formula has, or else one of its own") {
    CHECK(folds_of(lse(m)) == "max, under 0");
    CHECK(folds_of(sum(exp((logit(c, m) - peak(m)) * 0.5F))) == "max, max, under 1");
    CHECK(folds_of(sum(exp(logit(c, m) - lse(m)) * logit(c, m))) == "max, under 0, under 0");
    Func masked("masked"), masked_peak("masked_peak");
    masked(n, m) = select(n < count, logit(n, m), Float(32).min());
    masked_peak(m) = maximum(masked(c, m));
    CHECK(folds_of(sum(exp(masked(c, m) - masked_peak(m)))) == "max, under 0");
}

TEST_CASE_METHOD(Logits, "a sum of differences from an earlier result becomes two sums") {
    CHECK(folds_of(sum(logit(c, m) - lse(m))) == "max, under 0, sum, sum");
    CHECK(folds_of(sum(select(peak(m) > 0, logit(c, m), 0.0F))) == "max, sum");
}

TEST_CASE_METHOD(Logits, "a target's logit is a fold of one column, however it is spelled") {
    CHECK(folds_of(lse(m) - of_target()) == "max, under 0, pick");
    CHECK(folds_of(lse(m) - logit(m, m)) == "max, under 0, pick");
    CHECK(folds_of(sum(select(c == targets(m), logit(c, m), 0.0F)) - lse(m)) == "pick, max, under 1");
    const Epilogue epilogue = analyse_epilogue(*algorithm, match({out}));
    CHECK((epilogue.is_light && epilogue.m_broadcasts.size() == 1));

    Func picked("picked"), all("all");
    picked(m) = of_target();
    all(n, m) = logit(n, m);
    CHECK_THAT(folds({lse, picked}), ContainsSubstring("pick"));
    CHECK(folds({all, picked}) == "pick");
}

TEST_CASE_METHOD(Logits, "a second output of rows may be left out at no cost to the tiles") {
    out(m) = lse(m) - of_target();
    const Contraction contraction = match({out, lse});
    CHECK(contraction.outputs.size() == 2);
    CHECK(is_const_one(contraction.is_whole));
}

TEST_CASE_METHOD(Logits, "a fold that needs two passes is told so") {
    const auto refuses = [&](const Expr &value, const char *message) {
        CHECK_THROWS_WITH(folds_of(value), ContainsSubstring(message));
    };
    const Expr gap = logit(c, m) - peak(m);
    refuses(sum(gap * gap), "mixes an earlier fold's result");
    refuses(sum(select(logit(c, m) == peak(m), 1.0F, 0.0F)), "mixes an earlier fold's result");
    refuses(sum(select(c < peak(m), logit(c, m), 0.0F)), "mixes an earlier fold's result");
    refuses(sum(max(logit(c, m) - of_target(), 0)), "give the sum compute_root()");
    refuses(sum(select(logit(c, m) > of_target(), 1, 0)), "only a float sum");
    refuses(lse(m) - logit(cast<int>(targets(m)), m), "clamp that");
}

TEST_CASE_METHOD(Logits, "the autoscheduler stores a loss's logits only where it says so") {
    Func loss("loss");
    loss(m) = lse(m) - of_target();
    SECTION("each row's loss") {
        out(m) = loss(m);
        const Partition parts = split();
        CHECK(names_of(parts.contractions) == "{out}");
        CHECK((parts.row_kernels.empty() && parts.leftovers.empty() && parts.notes.empty()));
    }
    SECTION("their total") {
        out() = sum(loss(RDom(0, x.dim(1).extent())));
        const Partition parts = split();
        CHECK(names_of(parts.contractions) == "{loss}");
        CHECK(parts.notes.empty());
    }
    SECTION("a hinge") {
        out(m) = sum(max(logit(c, m) - of_target() + 1, 0));
        const Partition parts = split();
        CHECK(names_of(parts.contractions) == "{logit}");
        CHECK_THAT(join(parts.notes), ContainsSubstring("`logit` is stored only to be folded") &&
                                          ContainsSubstring("mixes an earlier fold's result"));
    }
}

} // namespace
} // namespace sylvite::backend
