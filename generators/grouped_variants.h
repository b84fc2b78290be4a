// The variants of products whose tiles only the device knows. Later GPUs run Ampere's.
#pragma once
#include <sylvite/schedule.h>

namespace sylvite::generators {

class GroupedVariants {
public:
    GroupedVariants(const Schedule &schedule, Halide::Func product)
        : schedule_(schedule), product_(std::move(product)) {}

    /// If the product `gathers` its rows, fewer registers are left for sums.
    void add_16_bit(bool gathers) {
        hopper().tile(128, 256, 64);
        hopper().tile(128, gathers ? 128 : 192, 64).narrow_to(128, 32).ping_pong();
        fitted(160, 256, 64);
        fitted(64, 128, 64);
        fitted(32, 64, 64).stages(16);
        hopper().tile(8, 64, 256).streamed(2);
        ampere().tile(128, 128, 32).stages(4);
        ampere().tile(32, 64, 64).stages(4);
    }

    /// `fast_accumulation` is undefined if there are scales along k.
    void add_fp8(const Halide::Expr &fast_accumulation) {
        hopper().tile(128, fast_accumulation.defined() ? 256 : 160, 128);
        fitted(160, 128, 128);
        ampere().tile(128, 64, 128).stages(3).warps(4, 2);
        ampere().tile(32, 64, 128).stages(4).warps(1, 4);
        schedule_.on(Sm::Ada).tensor_cores(product_).tile(128, 128, 128).stages(3);
        schedule_.on(Sm::Ada).tensor_cores(product_).tile(32, 64, 128).stages(4).warps(1, 4);
        if (fast_accumulation.defined())
            hopper().tile(128, 128, 128).cluster(1, 2).ping_pong().fast_accumulation().when(fast_accumulation);
    }

    /// For FP8 weights beside 16 bits.
    void add_weight_only() {
        fitted(96, 256, 64);
        fitted(160, 128, 64).repack();
        hopper().tile(8, 32, 512).streamed(4).warps(1, 2);
        hopper().tile(8, 64, 256).streamed(2);
        hopper().tile(16, 128, 128).streamed();
        ampere().tile(128, 64, 64).stages(3).warps(4, 2);
        ampere().tile(16, 128, 128).streamed();
    }

    /// For weights that are computed.
    void add_decoded() {
        hopper().tile(128, 256, 64);
        hopper().tile(8, 32, 512).streamed(4).warps(1, 2);
        hopper().tile(8, 64, 256).streamed(2);
        hopper().tile(8, 128, 256).streamed();
        hopper().tile(16, 128, 128).streamed();
        hopper().tile(32, 256, 128).streamed().warps(1, 16);
        hopper().tile(64, 256, 128).streamed().warps(1, 16);
        ampere().tile(128, 128, 32).stages(4).warps(2, 2);
        ampere().tile(16, 128, 256).streamed();
    }

    /// For batches that each sum an interval of k.
    void add_cut_along_k(bool is_fp8) {
        if (is_fp8) {
            hopper().tile(128, 128, 128).cluster(2, 1);
            ampere().tile(128, 64, 128).stages(3).warps(4, 2);
            return;
        }
        hopper().tile(128, 128, 64).cluster(2, 1).ping_pong();
        hopper().tile(128, 192, 64).cluster(2, 1).ping_pong();
        hopper().tile(64, 128, 64);
        ampere().tile(128, 128, 32).stages(4);
    }

private:
    TensorCores hopper() { return schedule_.on(Sm::Hopper).tensor_cores(product_); }
    /// Each of its tiles narrows to its group's rows.
    TensorCores fitted(int m, int n, int k) { return hopper().tile(m, n, k).swap_operands().narrow_to(16, 16); }
    TensorCores ampere() { return schedule_.on(Sm::Ampere).tensor_cores(product_); }

    Schedule schedule_;
    Halide::Func product_;
};

} // namespace sylvite::generators
