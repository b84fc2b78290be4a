// A convolution, channels last, with any filter size, stride, dilation and zero padding. It has no Sylvite code.
#include <Halide.h>

using namespace Halide; // NOLINT(google-build-using-namespace)

class Convolution : public Generator<Convolution> {
public:
    Input<Buffer<bfloat16_t, 4>> images{"images"}, filters{"filters"};
    Input<int> stride{"stride"}, dilation{"dilation"}, padding{"padding"};
    Output<Buffer<bfloat16_t, 4>> out{"out"};

    void generate() {
        const Var c("c"), x("x"), y("y"), b("b");
        const RDom r(0, filters.dim(0).extent(), 0, filters.dim(1).extent(), 0, filters.dim(2).extent());
        const Func padded = BoundaryConditions::constant_exterior(
            images, cast<bfloat16_t>(0), {{}, {0, images.dim(1).extent()}, {0, images.dim(2).extent()}, {}});
        const Expr pixel = padded(r.x, x * stride + r.y * dilation - padding, y * stride + r.z * dilation - padding, b);
        out(c, x, y, b) = cast<bfloat16_t>(sum(cast<float>(pixel) * cast<float>(filters(r.x, r.y, r.z, c))));
    }
};

HALIDE_REGISTER_GENERATOR(Convolution, convolution)
