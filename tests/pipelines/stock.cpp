#include <Halide.h>

class Stock : public Halide::Generator<Stock> {
public:
    Input<Buffer<float, 1>> x{"x"};
    Output<Buffer<float, 1>> out{"out"};

    void generate() {
        const Halide::Var i;
        out(i) = 2 * x(i);
        out.parallel(i);
    }
};

HALIDE_REGISTER_GENERATOR(Stock, stock)
