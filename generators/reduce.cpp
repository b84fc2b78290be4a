#include "generators/formats.h"

#include <sylvite/hand_schedules.h>
#include <sylvite/reduce.h>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

/// Reduces each row, and then, if `everything` has an element, the rows' totals. Unwanted outputs are empty.
class Reduce : public Generator<Reduce> {
public:
    GeneratorParam<bool> extreme{"extreme", false};

    Input<Buffer<void, 3>> x{"x"};
    Input<int> x_type{"x_type"}, out_type{"out_type"}, reduction{"reduction"};
    Input<int> rows_to_join{"rows_to_join"};
    Input<float> count{"count"};
    Output<Buffer<float, 2>> out{"out"};
    Output<Buffer<uint16_t, 2>> out_16{"out_16"};
    Output<Buffer<float, 1>> everything{"everything"};
    Output<Buffer<uint16_t, 1>> everything_16{"everything_16"};

    void generate() {
        const RDom c(0, x.dim(0).extent(), "c"), r(0, rows_to_join, "r");
        const Expr value = widen(x(c, i, j), x_type);
        // A minimum is the maximum of the negatives.
        total(i, j) = fold(
            extreme ? select(reduction == SYLVITE_MIN, -value, reduction == SYLVITE_AMAX, abs(value), value) : value);
        out(i, j) = finish(total(i, j));
        out_16(i, j) = narrow(finish(total(i, j)), UInt(16), out_type);

        row_total(i, j) = total(i, j);
        grand_total() = fold(row_total(r, 0));
        everything(i) = finish(grand_total());
        everything_16(i) = narrow(finish(grand_total()), UInt(16), out_type);
    }

    void schedule() {
        std::vector<Expr> cases;
        if (extreme && x.type().bits() == 16)
            cases = {x_type == SYLVITE_BF16 && reduction == SYLVITE_AMAX,
                     x_type == SYLVITE_BF16 && reduction == SYLVITE_MAX,
                     x_type == SYLVITE_BF16 && reduction == SYLVITE_MIN};
        schedule_row_totals(Schedule(get_pipeline()), {out, out_16, row_total}, cases, Rows::AnyStride);
        schedule_row_totals(Schedule(get_pipeline()), {everything, everything_16});
    }

private:
    Expr fold(const Expr &term) { return extreme ? maximum(term) : sum(term); }

    Expr finish(const Expr &folded) {
        if (extreme)
            return select(reduction == SYLVITE_MIN, -folded, reduction == SYLVITE_AMAX, max(folded, 0.0F), folded);
        return select(reduction == SYLVITE_MEAN, strict_float(folded / count), folded);
    }

    Var i{"i"}, j{"j"};
    Func total{"total"}, row_total{"row_total"}, grand_total{"grand_total"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Reduce, reduce)
