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
    sylvite::Schedule(pipeline).on(Sm::Ampere).row_kernel(pipeline.outputs()).staged();
    sylvite::Schedule(pipeline).on(Sm::Ampere).row_kernel(pipeline.outputs()).vectors(2).transposed(64);
}

/// The count, the mean and M2 of each row, by Welford's method as it is usually written.
Func welford(const Expr &sample) {
    Func running("running");
    running(m) = {0, 0.0F, 0.0F};
    const Expr count = running(m)[0] + 1, delta = sample - running(m)[1], mean = running(m)[1] + delta / count;
    running(m) = {count, mean, running(m)[2] + delta * (sample - mean)};
    return running;
}

/// An element of row `m`, over an RDom of the first dimension, or if it is `strided`, of the second.
Expr element_of(const ImageParam &x, bool strided) {
    const RDom r(0, x.dim(strided ? 1 : 0).extent());
    return strided ? x(m, r) : x(r, m);
}

/// Halide's own, into an output that is a Tuple.
class RowArgmax : public Generator<RowArgmax> {
public:
    GeneratorParam<bool> strided{"strided", false};
    Input<Buffer<void, 2>> x{"x"};
    Output<Func> best{"best", 1};

    void generate() { best(m) = argmax(element_of(x, strided)); }
};

/// Into separate outputs.
class RowVariance : public Generator<RowVariance> {
public:
    GeneratorParam<bool> strided{"strided", false};
    Input<Buffer<void, 2>> x{"x"};
    Output<Buffer<float, 1>> mean{"mean"}, variance{"variance"};

    void generate() {
        const Func running = welford(cast<float>(element_of(x, strided)));
        mean(m) = running(m)[1];
        variance(m) = running(m)[2] / running(m)[0];
    }
};

/// The online softmax's peak and sum.
class RowExponentials : public Generator<RowExponentials> {
public:
    GeneratorParam<bool> strided{"strided", false};
    Input<Buffer<void, 2>> x{"x"};
    Output<Func> online{"online", {Float(32), Float(32)}, 1};

    void generate() {
        const Expr key = cast<float>(element_of(x, strided));
        online(m) = {Float(32).min(), 0.0F};
        const Expr peak = max(online(m)[0], key);
        online(m) = {peak, online(m)[1] * exp(online(m)[0] - peak) + exp(key - peak)};
    }
};

/// Welford's method, and then pointwise work.
class Normalise : public Generator<Normalise> {
public:
    Input<Buffer<void, 2>> x{"x"};
    Output<Buffer<bfloat16_t, 2>> out{"out"};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        const Func running = welford(cast<float>(x(r, m)));
        const Expr scale = 1 / sqrt(running(m)[2] / running(m)[0] + 1e-5F);
        out(n, m) = cast<bfloat16_t>((cast<float>(x(n, m)) - running(m)[1]) * scale);
    }
};

/// A softmax with a bias, and the mean of `values` under it: lines of three sizes, and two dimensions of rows.
class Attend : public Generator<Attend> {
public:
    Input<Buffer<bfloat16_t, 3>> x{"x"};
    Input<Buffer<int8_t, 3>> values{"values"};
    Input<Buffer<float, 2>> bias{"bias"};
    Output<Buffer<float, 3>> shares{"shares"};
    Output<Buffer<float, 2>> mean{"mean"};

    void generate() {
        const Var b("b");
        const RDom r(0, x.dim(0).extent());
        const auto key = [&](const Expr &column) { return cast<float>(x(column, m, b)) + bias(column, b); };
        Func online("online");
        online(m, b) = {Float(32).min(), 0.0F, 0.0F};
        const Expr peak = max(online(m, b)[0], key(r)), scale = exp(online(m, b)[0] - peak), term = exp(key(r) - peak);
        online(m, b) = {peak, online(m, b)[1] * scale + term, online(m, b)[2] * scale + term * values(r, m, b)};
        shares(n, m, b) = exp(key(n) - online(m, b)[0]) / online(m, b)[1];
        mean(m, b) = online(m, b)[2] / online(m, b)[1];
    }

    void schedule() {
        const auto variant = [&] {
            return sylvite::Schedule(get_pipeline()).on(Sm::Ampere).row_kernel({shares, mean});
        };
        variant().staged();
        variant().vectors(1).split(8);
        variant().vectors(1).in_strips(8);
    }
};

/// The index of the greatest of a biased sum, along the middle dimension.
class BestChannel : public Generator<BestChannel> {
public:
    Input<Buffer<float, 3>> x{"x"};
    Input<Buffer<int8_t, 3>> y{"y"};
    Input<Buffer<float, 1>> bias{"bias"};
    Output<Buffer<int, 2>> channel{"channel"};

    void generate() {
        const Var b("b");
        const RDom r(0, x.dim(1).extent());
        channel(m, b) = argmax(x(m, r, b) + y(m, r, b) + bias(r))[0];
    }

    void schedule() { sylvite::Schedule(get_pipeline()).on(Sm::Ampere).row_kernel({channel}).transposed(64); }
};

/// The indices of the least, in the input's own type: the last, the first, and the first unless there is a NaN.
class LeastPlaces : public Generator<LeastPlaces> {
public:
    Input<Buffer<void, 2>> x{"x"};
    Output<Func> found{"found", std::vector<Type>(3, Int(32)), 1};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        const Expr key = x(r, m);
        const auto place = [&](const char *name, const std::function<Expr(Expr)> &wins) {
            return best_and_index(name, {key.type().max(), -1}, [&](Expr best, Expr index) {
                return select(wins(best), Tuple(key, r), Tuple(best, index));
            })(m)[1];
        };
        found(m) = {place("last", [&](Expr best) { return key <= best; }),
                    place("first", [&](Expr best) { return key < best; }),
                    place("last_nan", [&](Expr best) { return key < best || key != key; })};
    }

    void schedule() { schedule_totals(get_pipeline()); }
};

/// A loop nest. Its total must read the element before, which it does only once, and inside a call.
class TotalVariation : public Generator<TotalVariation> {
public:
    Input<Buffer<float, 2>> x{"x"};
    Output<Func> walk{"walk", {Float(32), Float(32)}, 1};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        walk(m) = {0.0F, 0.0F};
        walk(m) = {x(r, m), walk(m)[1] + abs(x(r, m) - walk(m)[0])};
    }

    void schedule() {
        if (!get_target().has_gpu_feature()) return;
        const Var block("block"), thread("thread");
        walk.gpu_tile(m, block, thread, 64, guarded).update().gpu_tile(m, block, thread, 64, guarded);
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
    Input<Buffer<void, 2>> x{"x"};
    Output<Func> found{"found", std::vector<Type>(6, Float(32)), 1};

    void generate() {
        const RDom r(0, x.dim(0).extent());
        const Expr key = cast<float>(x(r, m));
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

    void schedule() {
        schedule_rows(sylvite::Schedule(get_pipeline()), {out}, {}, sylvite::Rows::AnyStride);
        for (const Sm family : {Sm::Ampere, Sm::Hopper})
            sylvite::Schedule(get_pipeline()).on(family).row_kernel({out}).staged();
    }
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

/// Pointwise, with so many lines that it spills unless both its block and its count of vectors are halved.
class WideStencil : public Generator<WideStencil> {
public:
    Input<Buffer<float, 2>> x{"x"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        Expr total = 0.0F;
        for (int i = 0; i < 16; i++) total += x(n, m + i) * (i + 1);
        out(n, m) = total;
    }

    void schedule() { schedule_blocks(sylvite::Schedule(get_pipeline()), {out}); }
};

} // namespace

HALIDE_REGISTER_GENERATOR(Attend, attend)
HALIDE_REGISTER_GENERATOR(BestChannel, best_channel)
HALIDE_REGISTER_GENERATOR(LeastPlaces, least_places)
HALIDE_REGISTER_GENERATOR(Normalise, normalise)
HALIDE_REGISTER_GENERATOR(RowExponentials, row_exponentials)
HALIDE_REGISTER_GENERATOR(TotalVariation, total_variation)
HALIDE_REGISTER_GENERATOR(WideStencil, wide_stencil)
HALIDE_REGISTER_GENERATOR(RowArgmax, row_argmax)
HALIDE_REGISTER_GENERATOR(RowVariance, row_variance)
HALIDE_REGISTER_GENERATOR(TiedSelections, tied_selections)
HALIDE_REGISTER_GENERATOR(NanSelections, nan_selections)
HALIDE_REGISTER_GENERATOR(RowStatistics, row_statistics)
HALIDE_REGISTER_GENERATOR(RowTrend, row_trend)
HALIDE_REGISTER_GENERATOR(Standardise, standardise)
