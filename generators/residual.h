// The residual stream, which is added to a norm's input in the same kernel.
#pragma once
#include "generators/formats.h"

namespace sylvite::generators {

class Residual {
public:
    template <class Generator>
    void declare(Generator &generator, const Halide::Type &type) {
        input = generator.template add_input<Halide::Buffer<>>("residual", type, 2);
        output = generator.template add_output<Halide::Buffer<>>("residual_out", type, 2); // It may be empty.
    }

    /// The sum, rounded to the type of `x`, as it is also written.
    Halide::Func added_to(const Halide::Func &x, const Halide::Expr &format, const Halide::Target &target) {
        const Halide::Var n("n"), m("m");
        Halide::Func stream("stream");
        stream(n, m) = narrow(widen(x(n, m), format) + widen((*input)(n, m), format), x.type(), format);
        (*output)(n, m) = stream(n, m);
        // The CPU writes one output after the other, and the first may overwrite an input.
        if (!target.has_gpu_feature()) stream.compute_root();
        return stream;
    }

    [[nodiscard]] std::vector<Halide::Func> with_output(std::vector<Halide::Func> outputs) const {
        if (output != nullptr) outputs.emplace_back(*output);
        return outputs;
    }

private:
    Halide::GeneratorInput<Halide::Buffer<>> *input = nullptr;
    Halide::GeneratorOutput<Halide::Buffer<>> *output = nullptr;
};

} // namespace sylvite::generators
