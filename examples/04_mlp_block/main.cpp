// Captures the MLP block in a CUDA graph, replays it, and checks it against the unquantized block in float64.
#include "mlp_block.h"
#include "support.h"

#include <sylvite/sylvite.hpp>

#include <map>

namespace {

/// What `enqueue` puts on a stream, as a function that replays it.
std::function<void()> capture(const std::function<void(cudaStream_t)> &enqueue) {
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    example::check_cuda(cudaStreamCreate(&stream));
    example::check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    enqueue(stream);
    example::check_cuda(cudaStreamEndCapture(stream, &graph));
    example::check_cuda(cudaGraphInstantiate(&executable, graph));
    return [=] { example::check_cuda(cudaGraphLaunch(executable, stream)); };
}

bool run_block(const example::Machine &machine) {
    const int64_t tokens = machine.has_gpu ? 2048 : 64, width = machine.has_gpu ? 2048 : 256, hidden = 4 * width;
    example::Array x(machine, SYLVITE_BF16, {tokens, width}), gain(machine, SYLVITE_BF16, {width});
    example::Array up(machine, SYLVITE_BF16, {hidden, width}), down(machine, SYLVITE_BF16, {width, hidden});
    const example::Array up_codes(machine, SYLVITE_E4M3, {hidden, width}), up_scale(machine, SYLVITE_F32, {hidden});
    const example::Array out(machine, SYLVITE_BF16, {tokens, width});
    const std::vector<float> x_values = x.randomise(), gains = gain.randomise();
    const std::vector<float> up_values = up.randomise(0.03F), down_values = down.randomise(0.02F);
    sylvite::quantize(up, SYLVITE_BY_ROW, up_codes, up_scale);

    sylvite::Choice choice;
    const auto enqueue = [&](cudaStream_t stream) {
        sylvite::Options options;
        options.stream = stream;
        options.choice = &choice;
        sylvite::check(mlp_block(&x, &gain, &up_codes, &up_scale, &down, &out, &options));
    };
    const double seconds = machine.seconds_per_call(machine.has_gpu ? capture(enqueue) : [&] { enqueue(nullptr); });

    std::map<int64_t, std::vector<double>> activations;
    const double error = example::worst_error(out, [&](int64_t m, int64_t n) {
        std::vector<double> &activated = activations[m];
        if (activated.empty()) {
            const double root =
                std::sqrt(example::dot(x_values, m, x_values, m, width) / static_cast<double>(width) + 1e-5);
            std::vector<double> normalised(width);
            for (int64_t d = 0; d < width; d++) normalised[d] = x_values[m * width + d] / root * gains[d];
            for (int64_t h = 0; h < hidden; h++) {
                const double value = example::dot(normalised, 0, up_values, h, width);
                activated.push_back(value / (1 + std::exp(-value)));
            }
        }
        return x_values[m * width + n] + example::dot(activated, 0, down_values, n, hidden);
    });
    return example::report("mlp_block", choice, 4 * static_cast<double>(tokens * width * hidden), seconds, error, 6e-2);
}

} // namespace

int main() {
    return example::run(run_block);
}
