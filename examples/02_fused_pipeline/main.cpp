// Calls the library that sylvite_add_library() made from generator.cpp.
#include "soft_cap.h"
#include "support.h"

namespace {

bool score(const example::Machine &machine) {
    const int64_t tokens = machine.has_gpu ? 4096 : 256, depth = machine.has_gpu ? 2048 : 256;
    const float cap = 50;
    example::Array queries(machine, SYLVITE_BF16, {tokens, depth}), keys(machine, SYLVITE_BF16, {tokens, depth});
    const example::Array scores(machine, SYLVITE_BF16, {tokens, tokens});
    const std::vector<float> query_values = queries.randomise(), key_values = keys.randomise();

    sylvite::Choice choice;
    sylvite::Options options;
    options.choice = &choice;
    sylvite::check(soft_cap(&queries, &keys, cap, &scores, &options));

    const double seconds =
        machine.seconds_per_call([&] { sylvite::check(soft_cap(&queries, &keys, cap, &scores, nullptr)); });
    const double error = example::worst_error(scores, [&](int64_t m, int64_t n) {
        return n <= m ? cap * std::tanh(example::dot(query_values, m, key_values, n, depth) / cap) : -cap;
    });
    return example::report("soft_cap", choice, 2 * static_cast<double>(tokens * tokens * depth), seconds, error, 4e-3);
}

} // namespace

int main() {
    return example::run(score);
}
