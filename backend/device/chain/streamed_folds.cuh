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
        TwoRows<KeyRange> visible;
        TwoRows<Coordinates> coordinates;
        EACH (r, 2) {
            const Row row = tiles.row(tile, first_row + Scores::lane_row() + 8 * r);
            visible.of_row[r] = tiles.visible(row);
            EACH (d, Algorithm::dims)
                if (Algorithm::step_dims >> d & 1) coordinates.of_row[r].at[kept_before(d)] = row.at[d];
            peak[r] = base[r] = minus_infinity();
            EACH (fold, folds) total[r][fold] = identity_of(Algorithm::kind(fold));
        }
        kept_visible.put(visible);
        if constexpr (Algorithm::step_dims != 0) kept_coordinates.put(coordinates);
    }

    /// Finds which of the step's elements the mask leaves. It needs no scores.
    INLINE void begin_step(KeyStep step) {
        step_key = step.key;
        live[0] = live[1] = all_live;
        if (!__any_sync(~0u, step.is_partial)) return;
        const TwoRows<KeyRange> visible = kept_visible.get();
        EACH (r, 2) live[r] = before(visible.of_row[r].end) & ~before(visible.of_row[r].begin);
        if (Algorithm::has_pointwise_mask && tiles.p.has_pointwise_mask) {
            const TwoRows<Row> rows = own_rows();
            EACH (r, 2) live[r] &= allowed(rows.of_row[r]);
        }
    }

    /// Leaves the weights in the scores' place.
    INLINE void weigh(float (&scores)[Scores::size]) {
        const bool is_partial = __any_sync(~0u, (live[0] & live[1]) != all_live);
        const TwoRows<Row> rows = own_rows();
        int key[size];
        float score[2][size], exponential[2][size];
        EACH (i, size) {
            key[i] = first_key() + column(i);
            EACH (r, 2) score[r][i] = scores[place(r, i)];
        }
        if constexpr (Algorithm::has_exponent) {
            algorithm.exponents(rows.of_row, key, score, exponential);
            if (is_partial)
                EACH (r, 2) mask(exponential[r], r, minus_infinity());
            raise_bases(exponential);
            exponentiate(exponential);
        }
        EACH (r, 2) {
            float terms[folds + 1][size];
            algorithm.terms_of(rows.of_row[r], key, score[r], exponential[r], terms);
            EACH (fold, folds + 1) {
                const FoldKind kind = Algorithm::kind(fold);
                if (Algorithm::needs_mask(fold) && is_partial) mask(terms[fold], r, identity_of(kind));
                if (fold < folds && kind != FoldKind::peak)
                    EACH (i, size) total[r][fold] = combine(kind, total[r][fold], terms[fold][i]);
            }
            EACH (i, size) scores[place(r, i)] = terms[folds][i];
        }
    }

    /// Brings the second product's sums to the bases of the latest step.
    template <int count>
    INLINE void correct(float (&sums)[count]) const {
        if (Algorithm::kind(folds) != FoldKind::corrected_sum) return;
        if (__all_sync(~0u, correction[0] == 1.0f && correction[1] == 1.0f)) return;
        EACH (i, count) sums[i] *= correction[i / 2 % 2];
    }

    /// As the operand of the second product. FP32 weights become several terms, which add up to them.
    static INLINE void narrow(Weights &to, const float (&weights)[Scores::size]) {
        using Element = typename Algorithm::Value;
        EACH (pair, Scores::size / 2) {
            float low = weights[2 * pair], high = weights[2 * pair + 1];
            EACH (term, Algorithm::terms) {
                const u32 both = to[term][pair / 4][pair % 4] = Element::pair(low, high);
                low -= Element{u16(both)}.widen();
                high -= Element{u16(both >> 16)}.widen();
            }
        }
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

    static constexpr Live all_live = ~Live(0) >> (8 * sizeof(Live) - size);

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

    static constexpr int column(int i) { return i / 2 * 8 + i % 2; }
    static constexpr int place(int r, int i) { return i / 2 * 4 + 2 * r + i % 2; }
    INLINE int first_key() const { return step_key + Scores::lane_column(); }

    INLINE Live before(int key) const {
        const int columns = min(max(key - first_key(), 0), keys), count = columns / 8 * 2 + min(columns % 8, 2);
        return count == 8 * sizeof(Live) ? ~Live(0) : (Live(1) << count) - 1;
    }

    INLINE Live allowed(const Row &row) const {
        constexpr int at_once = size % 8 == 0 ? 8 : 4;
        Live bits = 0;
#pragma unroll 1
        for (int first = 0; first < size; first += at_once) {
            int key[at_once];
            bool allows[at_once];
            EACH (i, at_once) key[i] = first_key() + first * 4 + column(i);
            algorithm.allows(row, key, allows);
            u32 own = 0;
            EACH (i, at_once) own |= u32(allows[i]) << i;
            bits |= Live(own) << first;
        }
        return bits;
    }

    INLINE void mask(float (&values)[size], int r, float identity) const {
        EACH (i, size) values[i] = live[r] >> i & 1 ? values[i] : identity;
    }

    /// A base may lag a little behind its peak, so that most steps correct nothing and cross no lanes.
    INLINE void raise_bases(const float (&exponents)[2][size]) {
        float limit[2];
        EACH (r, 2) {
            float other = exponents[r][1];
            peak[r] = maximum(peak[r], exponents[r][0]);
            EACH (pair, size / 2 - 1) {
                peak[r] = maximum(peak[r], exponents[r][2 * pair + 2]);
                other = maximum(other, exponents[r][2 * pair + 3]);
            }
            peak[r] = maximum(peak[r], other);
            limit[r] = base[r] + algorithm.allowed_lag();
        }
        correction[0] = correction[1] = 1.0f;
        if (!__any_sync(~0u, peak[0] > limit[0] || peak[1] > limit[1])) return;
        EACH (r, 2) {
            const float highest = fold_lanes(peak[r], 4, [](float a, float b) { return maximum(a, b); });
            const bool rises = highest > limit[r];
            correction[r] = rises ? quick_exp2((base[r] - highest) * algorithm.log2_scale()) : 1.0f;
            base[r] = rises ? highest : base[r];
            EACH (fold, folds)
                if (Algorithm::kind(fold) == FoldKind::corrected_sum) total[r][fold] *= correction[r];
        }
    }

    /// One FMA scales an exponent and takes off its base. A large base would round too much in that, so it goes first.
    INLINE void exponentiate(float (&exponents)[2][size]) const {
        constexpr float largest_offset = 1024;
        const float scale = algorithm.log2_scale();
        float offset[2] = {-base[0] * scale, -base[1] * scale};
        if (__any_sync(~0u, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > largest_offset)) {
            EACH (r, 2) {
                const bool is_large = fabsf(offset[r]) > largest_offset;
                const float taken = is_large && base[r] != minus_infinity() ? base[r] : 0.0f;
                EACH (i, size) exponents[r][i] -= taken;
                offset[r] = is_large ? 0.0f : offset[r];
            }
        }
        EACH (i, size)
            EACH (r, 2) exponents[r][i] = quick_exp2(fmaf(exponents[r][i], scale, offset[r]));
    }

    const RowTiles<Algorithm> tiles;
    const Algorithm &algorithm;
    KeptByQuad<TwoRows<Coordinates>> kept_coordinates;
    KeptByQuad<TwoRows<KeyRange>> kept_visible;
    float peak[2], base[2]; // Before the exponent's scale. A peak is this thread's own.
    float total[2][folds + 1];
    int step_key;
    Live live[2];
    float correction[2];
};
