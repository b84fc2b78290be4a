// What the files that derive a tiling share. Each main loop's rules are in a file of their own.
#pragma once
#include "backend/routes/contraction/tiling.h"
#include "planning/arithmetic.h"

namespace sylvite::backend {

using planning::round_up;

class Deriver {
public:
    Deriver(const TensorCoreDirective &directive, const Contraction &contraction, const Epilogue &epilogue,
            const Readers &readers, abi::Architecture architecture)
        : d_(directive), c_(contraction), epilogue_(epilogue), readers_(readers), architecture_(architecture),
          family_(descriptor_of(directive.family)),
          shared_limit_(planning::typical_device(architecture.sm).shared_bytes),
          products_(static_cast<int>(contraction.products())) {}

    Tiling derive();

private:
    [[nodiscard]] int out_tile_n() const { return t_.tile_n / products_; }
    [[nodiscard]] int widest_bytes() const { return std::max(c_.a.bytes(), c_.b.bytes()); }
    [[nodiscard]] int out_bytes() const { return c_.out_bytes(); }

    // tiling.cpp
    static int scale_span(const Operand &operand, int rows);
    void derive_widths();
    void derive_scale_spans();
    void derive_layouts();
    void require_whole_granules() const;
    [[nodiscard]] int most_stages_when_narrow() const;
    [[nodiscard]] int stage_bytes() const;
    [[nodiscard]] int broadcast_bytes() const;
    [[nodiscard]] int stage_area_bytes() const;
    [[nodiscard]] int producer_storage_bytes() const;
    void require_tma_steps();
    void choose_stages(int preferred, int budget, const std::function<int()> &shared_bytes);
    void choose_blocks_per_sm(int registers_per_thread);
    void require_registers(int needed, int limit) const;

    // tiling_mma.cpp
    void derive_mma();

    // tiling_direct.cpp
    void derive_direct();

    // tiling_streamed.cpp
    void derive_streamed();

    // tiling_wgmma.cpp
    void derive_wgmma();
    void derive_cluster();
    [[nodiscard]] int wgmma_shared_bytes() const;
    void fit_warp_store(int accumulator_registers, int registers);
    int fit_chunks(int accumulator_registers, int registers);
    void fit_transposing_store();
    [[nodiscard]] bool needs_runs_along_n() const;
    void fit_transposing_epilogue();
    void require_room_for_splits(int accumulator_registers) const;
    void give_registers_to_consumers();

    // tiling_tcgen05.cpp
    void derive_tcgen05();

    const TensorCoreDirective &d_;
    const Contraction &c_;
    const Epilogue &epilogue_;
    const Readers &readers_;
    abi::Architecture architecture_;
    const planning::Family &family_;
    int shared_limit_, products_;
    Tiling t_;
};

} // namespace sylvite::backend
