// Calls a shipped kernel: a BF16 matrix product.
#include "support.h"

#include <sylvite/sylvite.hpp>

namespace {

bool multiply(const example::Machine &machine) {
    const int64_t size = machine.has_gpu ? 4096 : 512;
    example::Array x(machine, SYLVITE_BF16, {size, size}), weight(machine, SYLVITE_BF16, {size, size});
    const example::Array out(machine, SYLVITE_BF16, {size, size});
    const std::vector<float> x_values = x.randomise(), weight_values = weight.randomise();

    sylvite::Choice choice;
    sylvite::Options options; // Its stream is the default one.
    options.choice = &choice;
    sylvite::matmul(x, weight.transposed(), out, options);

    const double seconds = machine.seconds_per_call([&] { sylvite::matmul(x, weight.transposed(), out); });
    const double error = example::worst_error(
        out, [&](int64_t m, int64_t n) { return example::dot(x_values, m, weight_values, n, size); });
    return example::report("matmul", choice, 2 * std::pow(size, 3), seconds, error, 4e-3);
}

} // namespace

int main() {
    return example::run(multiply);
}
