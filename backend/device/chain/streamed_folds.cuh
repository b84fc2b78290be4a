// Turns a step's scores into weights, and keeps the folds along a thread's two rows. For attention it is the online
// softmax.
#pragma once
#include "chain/quad.cuh"
#include "chain/scheduler.cuh"
#include "chain/totals.cuh"
#include "tile/fragment.cuh"

template <class Algorithm, int keys>
class StreamedFolds {
public:
    using Scores = Fragment<keys>;
    using Weights = u32[Algorithm::terms][keys / 16][4];
    using RowTotals = TwoRows<Totals<Algorithm::folds>>;

    INLINE explicit StreamedFolds(const RowTiles<Algorithm> &tiles) : tiles(tiles), algorithm(tiles.algorithm) {}

    /// `first_row` is the warp's, in the tile.
    INLINE void start(const RowTile &tile, int first_row) {
        first_row += Scores::lane_row();
        const Row row = tiles.row(tile, first_row + 8 * own_half());
        Coordinates coordinates;
        EACH (d, Algorithm::dims)
            if (Algorithm::step_dims >> d & 1) coordinates.at[kept_before(d)] = row.at[d];
        if constexpr (Algorithm::step_dims != 0) kept_coordinates = KeptByQuad<Coordinates>(coordinates);
        kept_visible = KeptByQuad<KeyRange>(tiles.visible(row));
        EACH (r, 2) {
            peak[r] = minus_infinity();
            // Rows past the tile's end hold anything. No peak passes a base of NaN, so they never slow the others.
            base[r] = first_row + 8 * r < tile.rows ? minus_infinity() : __uint_as_float(~0u);
            EACH (fold, folds) total[r][fold] = identity_of(Algorithm::kind(fold));
        }
    }

    /// Not 0 if the step is partial for this warp's rows. Other warps may see less of it.
    INLINE u32 cut_lanes(KeyStep step) const {
        const int bound = kept_visible.own_word();
        const bool cuts = keeps_odd_words() ? step.key > bound - keys : step.key < bound;
        return __ballot_sync(~0u, step.is_partial && (cuts || has_pointwise_mask()));
    }

    /// For a step that is not partial, after one that `weigh` found settled. It bets that no base must rise, so the
    /// exponentials need not wait for the peaks. If it gives false, `weigh` must take the step.
    INLINE bool try_weighing(int step_key, const float (&scores)[Scores::size], Weights &to) {
        Step step = read(step_key, scores);
        const float scale = algorithm.log2_scale();
        if constexpr (Algorithm::has_exponent) {
            algorithm.usual_exponents(step.rows.of_row, step.key, step.score, step.exponential);
            EACH (i, size)
                EACH (r, 2) {
                    peak[r] = maximum(peak[r], step.exponential[r][i]);
                    step.exponential[r][i] = quick_exp2(fmaf(step.exponential[r][i], scale, -base[r] * scale));
                }
        }
        float raised[2][folds + 1];
        EACH (r, 2)
            EACH (fold, folds) raised[r][fold] = total[r][fold];
        add_terms(step, false, raised, to);
        if (Algorithm::has_exponent && must_rise()) return false;
        EACH (r, 2)
            EACH (fold, folds) total[r][fold] = raised[r][fold];
        return true;
    }

    /// Gives whether the next step may use `try_weighing`. The second product's `sums` are brought to the new bases,
    /// unless this step is its tile's first.
    template <int count>
    INLINE bool weigh(int step_key, bool is_partial, bool is_first, const float (&scores)[Scores::size], Weights &to,
                      float (&sums)[count]) {
        Step step = read(step_key, scores);
        if (is_partial) {
            find_live(step);
            if (!__any_sync(~0u, (step.live[0] | step.live[1]) != 0)) {
                EACH (term, Algorithm::terms)
                    EACH (word, keys / 4) to[term][word / 4][word % 4] = 0;
                return false;
            }
        }
        bool is_settled = true;
        if constexpr (Algorithm::has_exponent) {
            is_settled = algorithm.takes_usual_exponents();
            if (is_settled) {
                algorithm.usual_exponents(step.rows.of_row, step.key, step.score, step.exponential);
            } else {
                algorithm.other_exponents(step.rows.of_row, step.key, step.score, step.exponential);
            }
            if (is_partial)
                EACH (r, 2) mask(step.exponential[r], step.live[r], minus_infinity());
            find_peaks(step.exponential);
            if (is_first || is_rough || must_rise()) {
                // Exponents that climb past a base tend to go on climbing.
                is_settled &= is_rough || !__any_sync(~0u, base[0] > minus_infinity() || base[1] > minus_infinity());
                is_rough = is_partial ? __ballot_sync(~0u, has_few(step.live[0]) || has_few(step.live[1])) : 0;
                is_settled &= !is_rough;
                raise_bases(sums, is_first);
            }
            is_settled &= exponentiate(step.exponential);
        }
        add_terms(step, is_partial, total, to);
        return is_settled;
    }

    /// The whole warp calls this.
    INLINE RowTotals totals() const {
        RowTotals totals;
        EACH (r, 2) {
            totals.of_row[r].base = base[r] * algorithm.exponent_scale();
            EACH (fold, folds) {
                const FoldKind kind = Algorithm::kind(fold);
                totals.of_row[r].of_fold[fold] =
                    fold_lanes(kind == FoldKind::peak ? peak[r] * algorithm.exponent_scale() : total[r][fold], 4,
                               [&](float a, float b) { return combine(kind, a, b); });
            }
        }
        return totals;
    }

private:
    static constexpr int folds = Algorithm::folds, size = keys / 4;
    using Live = Either<(size > 32), u64, u32>; // A bit for each of a row's elements.

    /// A thread's elements of one step.
    struct Step {
        TwoRows<Row> rows;
        int key[size];
        float score[2][size], exponential[2][size];
        Live live[2]; // Only if the step is partial.
    };

    /// Only the coordinates that a step reads are kept.
    static constexpr int kept_before(int dimension) {
        const int bits = Algorithm::step_dims & ((1 << dimension) - 1);
        return bits % 2 + bits / 2 % 2 + bits / 4 % 2 + bits / 8;
    }
    struct Coordinates {
        int at[at_least(kept_before(max_chain_dims), 1)];
    };

    INLINE TwoRows<Row> own_rows() const {
        TwoRows<Row> rows = {};
        if constexpr (Algorithm::step_dims != 0) {
            const TwoRows<Coordinates> kept = kept_coordinates.get();
            EACH (r, 2)
                EACH (d, Algorithm::dims)
                    if (Algorithm::step_dims >> d & 1) rows.of_row[r].at[d] = kept.of_row[r].at[kept_before(d)];
        }
        return rows;
    }

    INLINE bool has_pointwise_mask() const { return Algorithm::has_pointwise_mask && tiles.p.has_pointwise_mask; }

    static constexpr int column(int i) { return i / 2 * 8 + i % 2; }
    static constexpr int place(int r, int i) { return i / 2 * 4 + 2 * r + i % 2; }

    INLINE Step read(int step_key, const float (&scores)[Scores::size]) const {
        Step step;
        step.rows = own_rows();
        EACH (i, size) {
            step.key[i] = step_key + Scores::lane_column() + column(i);
            EACH (r, 2) step.score[r][i] = scores[place(r, i)];
        }
        return step;
    }

    INLINE void find_live(Step &step) const {
        const TwoRows<KeyRange> visible = kept_visible.get();
        EACH (r, 2)
            step.live[r] = before(visible.of_row[r].end - step.key[0]) & ~before(visible.of_row[r].begin - step.key[0]);
        if (has_pointwise_mask())
            EACH (r, 2) step.live[r] &= allowed(step.rows.of_row[r], step.key[0]);
    }

    /// The elements that lie less than `distance` keys after the thread's first.
    static INLINE Live before(int distance) {
        const int columns = min(max(distance, 0), keys), count = columns / 8 * 2 + min(columns % 8, 2);
        return count == 8 * sizeof(Live) ? ~Live(0) : (Live(1) << count) - 1;
    }

    INLINE Live allowed(const Row &row, int first_key) const {
        constexpr int at_once = size % 8 == 0 ? 8 : 4;
        Live bits = 0;
#pragma unroll 1
        for (int first = 0; first < size; first += at_once) {
            int key[at_once];
            bool allows[at_once];
            EACH (i, at_once) key[i] = first_key + first * 4 + column(i);
            algorithm.allows(row, key, allows);
            u32 own = 0;
            EACH (i, at_once) own |= u32(allows[i]) << i;
            bits |= Live(own) << first;
        }
        return bits;
    }

    static INLINE void mask(float (&values)[size], Live live, float identity) {
        EACH (i, size) values[i] = live >> i & 1 ? values[i] : identity;
    }

    INLINE void find_peaks(const float (&exponents)[2][size]) {
        EACH (r, 2) {
            float other = exponents[r][1];
            peak[r] = maximum(peak[r], exponents[r][0]);
            EACH (pair, size / 2 - 1) {
                peak[r] = maximum(peak[r], exponents[r][2 * pair + 2]);
                other = maximum(other, exponents[r][2 * pair + 3]);
            }
            peak[r] = maximum(peak[r], other);
        }
    }

    static INLINE bool has_few(Live live) { return __popcll(live) < at_most(size / 2, 8); }

    /// A base may lag behind its peak, so that most steps correct nothing and cross no lanes.
    INLINE float limit(int r) const { return base[r] + algorithm.allowed_lag(); }
    INLINE bool must_rise() const { return __any_sync(~0u, peak[0] > limit(0) || peak[1] > limit(1)); }

    template <int count>
    INLINE void raise_bases(float (&sums)[count], bool is_first) {
        float correction[2];
        EACH (r, 2) {
            const float highest = fold_lanes(peak[r], 4, [](float a, float b) { return maximum(a, b); });
            // The others catch up with one that must rise, which puts off their own turns.
            const bool rises = highest > (tiles.p.is_invariant ? limit(r) : base[r]);
            correction[r] = rises ? quick_exp2((base[r] - highest) * algorithm.log2_scale()) : 1.0f;
            base[r] = rises ? highest : base[r];
        }
        if (is_first) return;
        EACH (r, 2)
            EACH (fold, folds)
                if (Algorithm::kind(fold) == FoldKind::corrected_sum) total[r][fold] *= correction[r];
        if (Algorithm::kind(folds) == FoldKind::corrected_sum)
            EACH (i, count) sums[i] *= correction[i / 2 % 2];
    }

    /// One FMA scales an exponent and takes off its base. A large base would round too much in that, so it goes first.
    /// Gives whether none was large.
    INLINE bool exponentiate(float (&exponents)[2][size]) const {
        constexpr float largest_offset = 1024;
        const float scale = algorithm.log2_scale();
        float offset[2] = {-base[0] * scale, -base[1] * scale};
        const bool has_large = __any_sync(~0u, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > largest_offset);
        if (has_large) {
            EACH (r, 2) {
                const bool is_large = fabsf(offset[r]) > largest_offset;
                const float taken = is_large && base[r] != minus_infinity() ? base[r] : 0.0f;
                EACH (i, size) exponents[r][i] -= taken;
                offset[r] = is_large ? 0.0f : offset[r];
            }
        }
        EACH (i, size)
            EACH (r, 2) exponents[r][i] = quick_exp2(fmaf(exponents[r][i], scale, offset[r]));
        return !has_large;
    }

    INLINE void add_terms(const Step &step, bool is_partial, float (&totals)[2][folds + 1], Weights &to) const {
        EACH (r, 2) {
            float terms[folds + 1][size];
            algorithm.terms_of(step.rows.of_row[r], step.key, step.score[r], step.exponential[r], terms);
            EACH (fold, folds + 1) {
                const FoldKind kind = Algorithm::kind(fold);
                if (Algorithm::needs_mask(fold) && is_partial) mask(terms[fold], step.live[r], identity_of(kind));
                if (fold < folds && kind != FoldKind::peak)
                    EACH (i, size) totals[r][fold] = combine(kind, totals[r][fold], terms[fold][i]);
            }
            narrow(to, r, terms[folds]);
        }
    }

    /// As the operand of the second product. FP32 weights become several terms, which add up to them.
    static INLINE void narrow(Weights &to, int r, const float (&weights)[size]) {
        using Element = typename Algorithm::Value;
        EACH (pair, size / 2) {
            float low = weights[2 * pair], high = weights[2 * pair + 1];
            EACH (term, Algorithm::terms) {
                const u32 both = to[term][pair / 2][pair % 2 * 2 + r] = Element::pair(low, high);
                low -= Element{u16(both)}.widen();
                high -= Element{u16(both >> 16)}.widen();
            }
        }
    }

    const RowTiles<Algorithm> tiles;
    const Algorithm &algorithm;
    KeptByQuad<Coordinates> kept_coordinates;
    KeptByQuad<KeyRange> kept_visible;
    float peak[2], base[2]; // Before the exponent's scale. A peak is this thread's own.
    float total[2][folds + 1];
    u32 is_rough = 0; // Some base came from a few keys, so the next step brings it up to date.
};
