// Formulas that meet the ends of FP32's range, and of Halide's strides.
#include "tests/pipelines/support.h"

/// Row 0 is erf(x), and row 1 is x to the power y.
class SpecialValues : public Generator<SpecialValues> {
public:
    Input<Buffer<float, 1>> x{"x"}, y{"y"};
    Output<Buffer<float, 2>> out{"out"};

    void generate() {
        const Var i("i"), row("row");
        out(i, row) = select(row == 0, erf(x(i)), pow(x(i), y(i)));
    }

    void schedule() { sylvite::Schedule{get_pipeline()}; }
};

/// Its intermediate is `side` by `side` for each output.
class Corners : public Generator<Corners> {
public:
    Input<int> side{"side"};
    Output<Buffer<int, 1>> out{"out"};

    void generate() {
        const Var i("i"), j("j"), layer("layer");
        Func squares("squares");
        squares(i, j, layer) = i + j + layer;
        out(layer) = squares(0, 0, layer) + squares(side - 1, side - 1, layer);
        squares.compute_root();
    }

    void schedule() { sylvite::Schedule{get_pipeline()}; }
};

/// A sum over two dimensions, perhaps with a Func computed at one of its loops.
class MatrixTotal : public Generator<MatrixTotal> {
public:
    GeneratorParam<bool> staged{"staged", false};
    Input<Buffer<float, 2>> x{"x"};
    Output<Buffer<float, 0>> out{"out"};

    void generate() {
        const Var i("i"), j("j");
        const RDom all(0, x.dim(0).extent(), 0, x.dim(1).extent());
        Func doubled("doubled");
        doubled(i, j) = 2 * x(i, j);
        out() = 0.0F;
        out() += doubled(all.x, all.y);
        if (staged && !get_target().has_gpu_feature()) doubled.compute_at(out, all.y);
    }

    void schedule() { sylvite::Schedule{get_pipeline()}; }
};

HALIDE_REGISTER_GENERATOR(MatrixTotal, matrix_total)
HALIDE_REGISTER_GENERATOR(SpecialValues, special_values)
HALIDE_REGISTER_GENERATOR(Corners, corners)
