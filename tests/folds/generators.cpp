// Folds over tuples, in the spellings that people use. folds_test.cpp has each one's serial loop.
#include "tests/pipelines/support.h"

namespace {

const Var n("n"), m("m");

/// A Tuple of a best key and its index, whose update is `step(best, index)`.
Func best_and_index(const char *name, const Tuple &initial, const std::function<Tuple(Expr, Expr)> &step) {
    Func f(name);
    f(m) = initial;
    f(m) = step(f(m)[0], f(m)[1]);
    return f;
}

void schedule_totals(const Pipeline &pipeline) {
    schedule_row_totals(sylvite::Schedule(pipeline), pipeline.outputs(), {}, sylvite::Rows::AnyStride);
}

/// Halide's own, into an output that is a Tuple.
class RowArgmax : public Generator<RowArgmax> {
public:
    Input<Buffer<void, 2>> x{"x"};
    Output<Func> best{"best", 1};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        best(m) = argmax(x(r, m));
    }
};

/// Welford's method as it is usually written, into separate outputs.
class RowVariance : public Generator<RowVariance> {
public:
    Input<Buffer<void, 2>> x{"x"};
    Output<Buffer<float, 1>> mean{"mean"}, variance{"variance"};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        Func running("running");
        running(m) = {0, 0.0F, 0.0F};
        const Expr sample = cast<float>(x(r, m)), count = running(m)[0] + 1, delta = sample - running(m)[1];
        const Expr next_mean = running(m)[1] + delta / count;
        running(m) = {count, next_mean, running(m)[2] + delta * (sample - next_mean)};
        mean(m) = running(m)[1];
        variance(m) = running(m)[2] / running(m)[0];
    }
};

/// Each breaks ties, or starts, in another way.
class TiedSelections : public Generator<TiedSelections> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"};
    Output<Func> found{"found", std::vector<Type>(6, Float(32)), 1};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        const Expr key = cast<float>(x(r, m)), lowest = Float(32).min();
        Func last_least("last_least"); // It keeps a value from elsewhere too.
        last_least(m) = {1.0F, -1, cast<bfloat16_t>(7)};
        last_least(m) = select(key <= last_least(m)[0], Tuple(key, r, x(x.dim(0).extent() - 1 - r, m)), last_least(m));
        const Func widest = best_and_index("widest", {0.0F, -1}, [&](Expr best, Expr index) {
            return select(r % 3 != 1 && abs(best) < abs(key), Tuple(key, r), Tuple(best, index));
        });
        const Func by_index = best_and_index("by_index", {lowest, 5}, [&](Expr best, Expr index) {
            return select(key > best || (key == best && r < index), Tuple(key, r), Tuple(best, index));
        });
        const Func from_first = best_and_index("from_first", {0.0F, -1}, [&](Expr best, Expr index) {
            return select(r == 0 || key > best, Tuple(key, r), Tuple(best, index));
        });
        found(m) = {cast<float>(last_least(m)[1]), cast<float>(last_least(m)[2]), widest(m)[0],
                    cast<float>(widest(m)[1]),     cast<float>(by_index(m)[1]),   cast<float>(from_first(m)[1])};
    }

    void schedule() { schedule_totals(get_pipeline()); }
};

/// Each treats NaN in another way.
class NanSelections : public Generator<NanSelections> {
public:
    Input<Buffer<float, 2>> x{"x"};
    Output<Func> found{"found", std::vector<Type>(6, Float(32)), 1};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        const Expr key = x(r, m);
        const Tuple start(Float(32).min(), -1), taken(key, r);
        const Func first_nan = best_and_index("first_nan", start, [&](Expr best, Expr index) {
            return select(key > best || (is_nan(key) && !is_nan(best)), taken, Tuple(best, index));
        });
        const Func stops = best_and_index(
            "stops", start, [&](Expr best, Expr index) { return Tuple(max(best, key), select(best < key, r, index)); });
        const Func restarts = best_and_index(
            "restarts", start, [&](Expr best, Expr index) { return select(best >= key, Tuple(best, index), taken); });
        const Func runs_on = best_and_index("runs_on", start, [&](Expr best, Expr index) {
            return Tuple(max(best, key), select(best > key, index, r));
        });
        found(m) = {cast<float>(first_nan(m)[1]), stops(m)[0],
                    cast<float>(stops(m)[1]),     restarts(m)[0],
                    cast<float>(restarts(m)[1]),  cast<float>(runs_on(m)[1])};
    }

    void schedule() { schedule_totals(get_pipeline()); }
};

/// Plain folds that share a Tuple, the online softmax, and Welford's method under a mask, from earlier statistics.
class RowStatistics : public Generator<RowStatistics> {
public:
    Input<Buffer<float, 2>> x{"x"};
    Output<Func> all{"all", std::vector<Type>(8, Float(32)), 1};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        const Expr sample = x(r, m);
        Func plain("plain"), online("online"), positive("positive");
        plain(m) = {0.0F, 1.0F, Float(32).max(), 0.5F};
        plain(m) = {plain(m)[0] + sample, plain(m)[1] + sample * sample, min(plain(m)[2], sample),
                    max(sample, plain(m)[3])};

        online(m) = {Float(32).min(), 0.0F};
        const Expr peak = max(online(m)[0], sample);
        online(m) = {peak, online(m)[1] * exp(online(m)[0] - peak) + exp(sample - peak)};

        positive(m) = {3.0F, 2.0F, 0.25F};
        const Expr count = positive(m)[0], mean = positive(m)[1], delta = sample - mean;
        const Tuple next(count + 1, (mean * count + sample) / (count + 1),
                         count / (count + 1) * (positive(m)[2] + delta * delta / (count + 1)));
        positive(m) = select(sample > 0, next, positive(m));
        all(m) = {plain(m)[0],  plain(m)[1],    plain(m)[2],    plain(m)[3],
                  online(m)[1], positive(m)[0], positive(m)[1], positive(m)[2]};
    }

    void schedule() { schedule_totals(get_pipeline()); }
};

/// Standardises each row, whose peak becomes 0. The count comes from the RVar.
class Standardise : public Generator<Standardise> {
public:
    Input<Buffer<bfloat16_t, 2>> x{"x"};
    Output<Buffer<bfloat16_t, 2>> out{"out"};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        const Expr sample = cast<float>(x(r, m));
        Func running("running");
        running(m) = {0.0F, 0.0F};
        const Expr delta = sample - running(m)[0];
        running(m) = {running(m)[0] + delta / (r + 1), running(m)[1] + delta * delta * r / (r + 1)};
        const Func peak = best_and_index("peak", {Float(32).min(), 0}, [&](Expr best, Expr index) {
            return Tuple(max(best, sample), select(sample > best, r, index));
        });
        const Expr scale = 1 / sqrt(running(m)[1] / x.dim(0).extent() + 1e-5F);
        out(n, m) = cast<bfloat16_t>(select(n == peak(m)[1], 0, (cast<float>(x(n, m)) - running(m)[0]) * scale));
    }

    void schedule() { schedule_rows(sylvite::Schedule(get_pipeline()), {out}, {}, sylvite::Rows::AnyStride); }
};

/// Three kernels: a Tuple with an update that is an output, one that lies between kernels, and what reads that.
class RowTrend : public Generator<RowTrend> {
public:
    Input<Buffer<float, 2>> x{"x"};
    Output<Func> trend{"trend", std::vector<Type>(3, Float(32)), 1};
    Output<Buffer<int, 1>> gap{"gap"};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        // The covariance of the elements with their places' parities.
        const Expr a = x(r, m), b = cast<float>(r % 2), count = cast<float>(r + 1);
        trend(m) = {0.0F, 0.0F, 0.0F};
        const Expr mean_a = trend(m)[0] + (a - trend(m)[0]) / count, mean_b = trend(m)[1] + (b - trend(m)[1]) / count;
        trend(m) = {mean_a, mean_b, trend(m)[2] + (a - trend(m)[0]) * (b - mean_b)};

        least(m) = argmin(x(r, m));
        Func last_positive("last_positive");
        last_positive(m) = -1;
        last_positive(m) = select(x(r, m) > 0, r, last_positive(m));
        gap(m) = last_positive(m) - least(m)[0];
    }

    void schedule() {
        for (const Func &f : std::vector<Func>{trend, least, gap})
            sylvite::Schedule(get_pipeline()).on(Sm::Ampere).row_kernel({f}).vectors(1).split(64);
    }

private:
    Func least{"least"};
};

} // namespace

HALIDE_REGISTER_GENERATOR(RowArgmax, row_argmax)
HALIDE_REGISTER_GENERATOR(RowVariance, row_variance)
HALIDE_REGISTER_GENERATOR(TiedSelections, tied_selections)
HALIDE_REGISTER_GENERATOR(NanSelections, nan_selections)
HALIDE_REGISTER_GENERATOR(RowStatistics, row_statistics)
HALIDE_REGISTER_GENERATOR(RowTrend, row_trend)
HALIDE_REGISTER_GENERATOR(Standardise, standardise)
