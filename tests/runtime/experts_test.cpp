// What the sweep and the Python tests leave out: limits, pieces, and the kernels that a few tokens need.
#include "planning/families.h"
#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

struct ImaginaryExperts {
    ImaginaryExperts(int64_t tokens, int64_t experts, int64_t chosen, int64_t width, int64_t inner)
        : x(memory.place(SYLVITE_BF16, {tokens, width}, {})), out(memory.place(SYLVITE_BF16, {tokens, width}, {})),
          gate_up(memory.place(SYLVITE_BF16, {experts, 2 * inner, width}, {})),
          down(memory.place(SYLVITE_BF16, {experts, width, inner}, {})),
          ids(memory.place(SYLVITE_I64, {tokens, chosen}, {})),
          weights(memory.place(SYLVITE_F32, {tokens, chosen}, {})) {}

    [[nodiscard]] Choice choose(const ExpertsExtras &extras = {}, sylvite_activation activation = SYLVITE_SILU) const {
        const Device device = planning::typical_device(90);
        Choice choice;
        Options options;
        std::tie(options.dry_run, options.choice) = std::pair(&device, &choice);
        experts(x, gate_up, down, ids, weights, activation, out, extras, options);
        return choice;
    }

    ImaginaryMemory memory;
    Tensor x, out, gate_up, down, ids, weights;
};

TEST_CASE("a layer of experts takes bounded scratch memory, which a dry run covers") {
    for (const int64_t tokens : {7282, 100000, 1 << 22}) {
        const size_t bytes = ImaginaryExperts(tokens, 256, 8, 7168, 2048).choose().scratch_bytes;
        CHECK(bytes < 1.1e9);
        CHECK(bytes > 0.5e9);
    }
    ImaginaryExperts uneven(32769, 4, 1, 8, 8);
    CHECK(uneven.choose().scratch_bytes >= ImaginaryExperts(16385, 4, 1, 8, 8).choose().scratch_bytes);
}

TEST_CASE("a few tokens are sorted without a count for each chunk, and one is not sorted") {
    const auto kernels = [](int64_t tokens) {
        return std::ranges::count(std::string(ImaginaryExperts(tokens, 128, 8, 2048, 768).choose().variant), '+');
    };
    CHECK(kernels(32) + 1 == kernels(33));
    CHECK(kernels(1) + 2 == kernels(2));
}

TEST_CASE("a layer of experts names what it can't take") {
    CHECK_THROWS_WITH(ImaginaryExperts(1, 4097, 1, 8, 8).choose(), ContainsSubstring("the limit is 4096 experts"));
    CHECK_THROWS_WITH(ImaginaryExperts(1, 2, 4097, 8, 8).choose(), ContainsSubstring("ids.shape[1] is 4097"));
    CHECK_THROWS_WITH(ImaginaryExperts(1, 0, 1, 8, 8).choose(), ContainsSubstring("at least one expert"));
    CHECK_THROWS_WITH(ImaginaryExperts(1, 2, 0, 8, 8).choose(), ContainsSubstring("at least one id"));
    ImaginaryExperts layer(1 << 16, 2, 1, 8, 8);
    ExpertsExtras extras;
    extras.gpt_oss_gate = true;
    CHECK_THROWS_WITH(layer.choose(extras, SYLVITE_GELU), ContainsSubstring("must be SYLVITE_SILU with gpt_oss_gate"));
    extras.limit = -1;
    CHECK_THROWS_WITH(layer.choose(extras), ContainsSubstring("limit is -1"));
    // No piece of the output meets the same piece of x.
    layer.out.data = static_cast<char *>(layer.x.data) + (1 << 19);
    CHECK_THROWS_WITH(layer.choose(), ContainsSubstring("overlaps x"));
}

} // namespace
} // namespace sylvite::oracle
