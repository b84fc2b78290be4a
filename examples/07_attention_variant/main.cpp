// Calls the library that the autoscheduler made from generator.cpp, on a layer of Llama 3 8B's shape.
#include "alibi.h"
#include "support.h"

namespace {

bool attend(const example::Machine &machine) {
    const int64_t batch = machine.has_gpu ? 4 : 1, heads = machine.has_gpu ? 32 : 4, group = 4, size = 128;
    const int64_t length = machine.has_gpu ? 4096 : 100;
    example::Array q(machine, SYLVITE_BF16, {batch, heads, length, size});
    example::Array k(machine, SYLVITE_BF16, {batch, heads / group, length, size});
    example::Array v(machine, SYLVITE_BF16, {batch, heads / group, length, size});
    const std::vector<float> queries = q.randomise(), keys = k.randomise(), values = v.randomise();
    std::vector<float> slope_values(heads);
    for (int64_t h = 0; h < heads; h++)
        slope_values[h] = std::exp2(-8.0F * static_cast<float>(h + 1) / static_cast<float>(heads));
    example::Array slopes(machine, SYLVITE_F32, {heads});
    slopes.write(slope_values);
    // The result is checked as a matrix, with a row for each query.
    const example::Array rows(machine, SYLVITE_BF16, {batch * heads * length, size});
    const sylvite::Tensor out(rows.data, SYLVITE_BF16, {batch, heads, length, size}, machine.memory);

    sylvite::Choice choice;
    sylvite::Options options;
    options.choice = &choice;
    sylvite::check(alibi(&q, &k, &v, &slopes, &out, &options));

    const double seconds = machine.seconds_per_call([&] { sylvite::check(alibi(&q, &k, &v, &slopes, &out, nullptr)); });
    const double error = example::worst_error(rows, [&](int64_t row, int64_t column) {
        const int64_t i = row % length, head = row / length, first_key = head / group * length;
        double total = 0, mixed = 0;
        for (int64_t j = 0; j <= i; j++) {
            const double score = example::dot(queries, row, keys, first_key + j, size) / std::sqrt(size);
            const double weight = std::exp(score + slope_values[head % heads] * static_cast<double>(j - i));
            total += weight;
            mixed += weight * values[(first_key + j) * size + column];
        }
        return mixed / total;
    });
    const double flops = 2 * static_cast<double>(batch * heads * length * length * size);
    return example::report("ALiBi", choice, flops, seconds, error, 8e-3);
}

} // namespace

int main() {
    return example::run(attend);
}
