#include "generators/formats.h"
#include "generators/normalise.h"
#include "generators/residual.h"

#include <sylvite/hand_schedules.h>
#include <sylvite/quantize.h>

#include <cfloat>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class Quantize : public Generator<Quantize> {
public:
    enum class By { tensor, row, run, tile };
    GeneratorParam<By> granularity{
        "granularity", By::row, {{"tensor", By::tensor}, {"row", By::row}, {"1x128", By::run}, {"128x128", By::tile}}};
    GeneratorParam<bool> normalises{"normalises", false}, adds_residual{"adds_residual", false};
    GeneratorParam<Type> type_of_x{"type_of_x", Float(32)}; // configure() may not ask x itself.

    Input<Buffer<void, 2>> x{"x"};
    Input<Buffer<void, 1>> weight{"weight"};
    Input<Buffer<float, 1>> weight_f32{"weight_f32"};
    Input<int> x_type{"x_type"}, rows_type{"rows_type"}, values_type{"values_type"};
    Input<bool> has_weight{"has_weight"}, weight_is_f32{"weight_is_f32"};
    Input<float> eps{"eps"};
    Output<Buffer<uint8_t, 2>> values{"values"};
    Output<Buffer<float>> scales{"scales"}; // A vector, unless they cover blocks.

    void configure() {
        if (adds_residual) residual.declare(*this, type_of_x);
    }

    void generate() {
        const Expr columns = x.dim(0).extent(), rows = x.dim(1).extent();
        Func wide("wide"), value("value");
        const RowFormats formats{x_type, rows_type};
        const Expr format = normalises ? formats.rows() : x_type;
        wide(k, m) = widen(adds_residual ? residual.added_to(x, format, get_target())(k, m) : x(k, m), format);
        const Expr gain = formats.vector(weight(k), weight_f32(k), weight_is_f32);
        value(k, m) = normalises ? select(has_weight, wide(k, m) * gain, wide(k, m)) : wide(k, m);
        // The norm's factor comes last, so that one pass finds both it and the largest magnitude.
        if (normalises) factor = inverse_rms(wide, columns, eps)(m);

        const RDom row(0, columns, "row"), all_rows(0, rows, "all_rows"), run(0, 128, "run"),
            tile(0, 128, 0, 128, "tile");
        row_amax(m) = maximum(abs(value(row, m)));
        Expr scale;
        if (granularity == By::tensor) {
            scales(m) = scale_for(maximum(row_amax(all_rows)));
            scale = scales(0);
        } else if (granularity == By::row) {
            scales(m) = scale_for(row_amax(m));
            scale = scales(m);
        } else if (granularity == By::run) {
            scales(k, m) = scale_for(maximum(abs(value(min(k * 128 + run, columns - 1), m))));
            scale = scales(k / 128, m);
        } else {
            scales(k, m) =
                scale_for(maximum(abs(value(min(k * 128 + tile.x, columns - 1), min(m * 128 + tile.y, rows - 1)))));
            scale = scales(k / 128, m / 128);
        }
        // Zeros have the least scale, and with a tiny eps the greatest factor.
        const Expr scaled = normalises ? value(k, m) * min(factor / scale, FLT_MAX) : value(k, m) / scale;
        values(k, m) = narrow(scaled, UInt(8), values_type);
    }

    void schedule() {
        Schedule schedule(get_pipeline());
        const Expr usual = values_type == SYLVITE_E4M3;
        const std::vector<Expr> cases = usual_cases(x.type(), x_type, normalises ? usual && has_weight : usual);
        if (granularity == By::tensor) {
            schedule_row_totals(schedule, {row_amax});
            schedule_row_totals(schedule, {scales});
            schedule_blocks(schedule, {values});
            schedule.on(Sm::Ampere).row_kernel({values}).peeled();
        } else if (granularity == By::row || normalises) {
            schedule_rows(schedule, residual.with_output({scales, values}), cases);
        } else {
            schedule_blocks(schedule, {scales, values}, cases);
        }
    }

private:
    Expr scale_for(const Expr &amax) {
        const Expr scale = fp8_scale(normalises ? amax * factor : amax, values_type);
        return granularity == By::run ? scale : strict_float(scale); // Runs are too many for exact division.
    }

    Var k{"k"}, m{"m"};
    Func row_amax{"row_amax"};
    Expr factor;
    Residual residual;
};

class Dequantize : public Generator<Dequantize> {
public:
    Input<Buffer<uint8_t, 2>> values{"values"};
    Input<Buffer<float, 2>> scales{"scales"};
    Input<int> values_type{"values_type"}, out_type{"out_type"}, scale_rows{"scale_rows"};
    Output<Buffer<void, 2>> out{"out"};

    void generate() {
        out(k, m) =
            narrow(widen(values(k, m), values_type) * scale_at(scales, scale_rows, k, m, Scaling::groups, false),
                   out.type(), out_type);
    }

    void schedule() {
        schedule_blocks(Schedule(get_pipeline()), {out},
                        usual_cases(out.type(), out_type, values_type == SYLVITE_E4M3));
    }

private:
    Var k{"k"}, m{"m"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Quantize, quantize)
HALIDE_REGISTER_GENERATOR(sylvite::generators::Dequantize, dequantize)
