// Each GPU family's default variants of a product.
#pragma once
#include <sylvite/hand_schedules.h>

#include <array>
#include <functional>

namespace sylvite::schedules {

/// Starts a new variant.
using Variant = std::function<TensorCores()>;

/// What a generator asks of one family.
struct Request {
    Variant variant;
    Variants which = Variants::All;
    std::vector<Halide::Expr> cases;

    [[nodiscard]] bool wants_all() const { return which == Variants::All; }
};

/// For 16-bit products that are tiny, or thin and unaligned.
inline void add_direct(const Request &r) {
    r.variant().tile(16, 16, 32).direct();
}

/// A kind of product that a family leaves out runs Ampere's variants there.
struct DefaultSchedule {
    using Kind = void (*)(const Request &);

    Sm family;
    Kind sixteen_bit = nullptr;
    Kind promoted_fp8 = nullptr;
    Kind fast_fp8 = nullptr; // Offered beside the promoted variants.
    Kind weight_only = nullptr;
    Kind decoded = nullptr;
    Kind folded = nullptr;
    Kind pointer_batches = nullptr; // Offered beside the 16-bit ones.
};

extern const DefaultSchedule ampere, ada, hopper, blackwell, blackwell_rtx;
inline constexpr std::array default_schedules = {&ampere, &ada, &hopper, &blackwell, &blackwell_rtx};

} // namespace sylvite::schedules
