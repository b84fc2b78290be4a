// `k` is 128 bytes of the wider operand.
#include "schedules/families.h"

namespace sylvite::schedules {
namespace {

/// Each case gets the whole set, and all other calls the few.
void add_for_cases(void (*add)(const Request &, int), const Request &r, int k) {
    add({r.variant, r.cases.empty() ? r.which : Variants::Few, {}}, k);
    for (const Halide::Expr &condition : r.cases) add({[&] { return r.variant().when(condition); }, r.which, {}}, k);
}

/// The launch chooses which operand, if any, neighbouring blocks load together.
TensorCores clustered(const Request &r, int m, int n, int k) {
    return r.variant().tile(m, n, k).cluster_up_to(2, 2);
}

/// Its m narrows to fit any number of rows.
TensorCores fitted(const Request &r, int m, int n, int k, int narrowest) {
    return clustered(r, m, n, k).swap_operands().narrow_to(narrowest, 8);
}

/// For many tiles, with the whole sum in the tensor cores.
void add_large(const Request &r, int k) {
    r.variant().tile(128, 128, k).cluster(2, 1).ping_pong();
    if (!r.wants_all()) {
        r.variant().tile(128, 256, k).cluster(2, 1);
        return;
    }
    clustered(r, 128, 256, k).narrow_to(192);
    clustered(r, 128, 192, k).narrow_to(96).ping_pong();
}

void add_large_promoted(const Request &r, int k) {
    if (!r.wants_all()) {
        r.variant().tile(256, 128, k).cluster(1, 2);
        return;
    }
    clustered(r, 256, 128, k).narrow_to(80);
    r.variant().tile(128, 192, k).narrow_to(144).cluster(2, 1);
    clustered(r, 128, 160, k).narrow_to(144);
}

/// For about one wave of tiles, or less.
void add_small(const Request &r, int k) {
    r.variant().tile(32, 64, k).stages(8).swap_operands().split_k(128);
    if (!r.wants_all()) {
        r.variant().tile(128, 128, k).narrow_to(64, 32).split_k(4);
        return;
    }
    r.variant().tile(32, 128, k).stages(10).swap_operands().split_k(128);
    clustered(r, 64, 128, k).narrow_to(32).stages(8).split_k(8);
    clustered(r, 128, 128, k).narrow_to(48).split_k(4);
    r.variant().tile(64, 64, k).stages(12).narrow_to(32);
}

} // namespace

const DefaultSchedule hopper = {
    .family = Sm::Hopper,
    .sixteen_bit =
        [](const Request &r) {
            add_for_cases(add_large, r, 64);
            add_small(r, 64);
            add_direct(r);
            if (!r.wants_all()) return;
            fitted(r, 192, 64, 64, 40).split_k(2);
            fitted(r, 256, 128, 64, 40).split_k(4);
            fitted(r, 192, 128, 64, 72).ping_pong();
            fitted(r, 160, 256, 64, 72);
        },
    .promoted_fp8 =
        [](const Request &r) {
            add_for_cases(add_large_promoted, r, 128);
            add_small(r, 128);
            if (!r.wants_all()) return;
            r.variant().tile(128, 64, 128).narrow_to(48);
            fitted(r, 160, 128, 128, 40).split_k(4);
            fitted(r, 128, 256, 128, 72);
        },
    // Small shapes wait for memory, so they gain nothing from it.
    .fast_fp8 = [](const Request &r) { add_for_cases(add_large, r, 128); },
    .weight_only =
        [](const Request &r) {
            r.variant().tile(16, 64, 64).stages(16).swap_operands().split_k(64);
            r.variant().tile(16, 64, 64).stages(11).swap_operands().split_k(64);
            r.variant().tile(16, 128, 64).stages(10).swap_operands().split_k(64);
            r.variant().tile(128, 128, 64).stages(6).swap_operands().split_k(8);
        },
    .decoded =
        [](const Request &r) {
            r.variant().tile(128, 256, 64).cluster(2, 1);
            r.variant().tile(128, 128, 64).narrow_to(64, 32).split_k(4);
            r.variant().tile(8, 64, 1024).streamed(4).split_k(32);
            r.variant().tile(8, 128, 256).streamed().split_k(32);
            r.variant().tile(16, 128, 256).streamed().split_k(32);
            r.variant().tile(16, 128, 512).streamed(2).split_k(32);
            r.variant().tile(32, 256, 128).streamed().warps(1, 16).split_k(32);
            r.variant().tile(64, 256, 128).streamed().warps(1, 16).split_k(16);
        },
    // Exponentials take too long for any large tile that does not hide its epilogue.
    .folded =
        [](const Request &r) {
            clustered(r, 128, 192, 64).narrow_to(96).ping_pong();
            fitted(r, 192, 128, 64, 72).ping_pong();
            clustered(r, 128, 128, 64).narrow_to(48).split_k(4);
            clustered(r, 64, 128, 64).narrow_to(32).stages(8).split_k(8);
        },
    .pointer_batches =
        [](const Request &r) {
            r.variant().tile(128, 256, 64).cluster(2, 1).device_maps();
            r.variant().tile(64, 128, 64).device_maps();
        },
};

} // namespace sylvite::schedules
