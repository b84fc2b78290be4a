// Calls the library that the autoscheduler made from generator.cpp, on two layers of a ResNet.
#include "convolution.h"
#include "support.h"

namespace {

constexpr int64_t taps = 3;

bool convolve(const example::Machine &machine, const char *what, int stride, int64_t filter_count) {
    const int64_t batch = machine.has_gpu ? 64 : 2, side = 28, channels = machine.has_gpu ? 128 : 16;
    const int dilation = 1, padding = 1;
    const int64_t out_side = (side - 1) / stride + 1, pixels = batch * out_side * out_side;
    example::Array images(machine, SYLVITE_BF16, {batch, side, side, channels});
    example::Array filters(machine, SYLVITE_BF16, {filter_count, taps, taps, channels});
    const std::vector<float> image_values = images.randomise(), filter_values = filters.randomise();
    // The result is checked as a matrix, with a row for each pixel.
    const example::Array rows(machine, SYLVITE_BF16, {pixels, filter_count});
    const sylvite::Tensor out(rows.data, SYLVITE_BF16, {batch, out_side, out_side, filter_count}, machine.memory);

    sylvite::Choice choice;
    sylvite::Options options;
    options.choice = &choice;
    sylvite::check(convolution(&images, &filters, stride, dilation, padding, &out, &options));

    const double seconds = machine.seconds_per_call(
        [&] { sylvite::check(convolution(&images, &filters, stride, dilation, padding, &out, nullptr)); });
    const double error = example::worst_error(rows, [&](int64_t pixel, int64_t filter) {
        double sum = 0;
        for (int64_t tap = 0; tap < taps * taps; tap++) {
            const int64_t x = pixel % out_side * stride + tap % taps * dilation - padding;
            const int64_t y = pixel / out_side % out_side * stride + tap / taps * dilation - padding;
            if (x < 0 || x >= side || y < 0 || y >= side) continue;
            const int64_t source = (pixel / (out_side * out_side) * side + y) * side + x;
            sum += example::dot(image_values, source, filter_values, filter * taps * taps + tap, channels);
        }
        return sum;
    });
    const double flops = 2 * static_cast<double>(pixels * filter_count * taps * taps * channels);
    return example::report(what, choice, flops, seconds, error, 4e-3);
}

bool convolve_both(const example::Machine &machine) {
    const bool is_right = convolve(machine, "3x3", 1, 128);
    return convolve(machine, "3x3, halving", 2, 256) && is_right;
}

} // namespace

int main() {
    return example::run(convolve_both);
}
