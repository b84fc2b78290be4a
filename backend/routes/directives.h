// What a `sylvite::Schedule` was told.
#pragma once
#include "abi/row_params.h"
#include "backend/algorithm/ir.h"
#include "planning/families.h"

#include <sylvite/schedule.h>

#include <deque>

namespace sylvite::backend {

struct Directive {
    Sm family = Sm::Ampere;
    Expr condition = const_true();
    bool if_legal = false;

    void add_condition(const Expr &more);
};

struct TensorCoreDirective : Directive {
    Function func;
    std::optional<std::array<int, 3>> tile;
    std::optional<int> narrowest, stages;
    std::optional<std::array<int, 2>> warps;
    int width_step = 16, cluster_m = 1, cluster_n = 1, max_splits = 1, warps_k = 1;
    bool cluster_shrinks = false, ping_pong = false, swap_operands = false, fast_accumulation = false,
         full_rate_fp8 = false, device_maps = false, direct = false, streamed = false, repack = false, tf32 = false;
};

enum class RowSpread { warp, block, staged, cluster, split, across, strips, transposed };

struct RowDirective : Directive {
    std::vector<Function> outputs;
    RowSpread spread = RowSpread::block;
    int vectors = 4, most_blocks = 1;
    abi::Alignment alignment = abi::Alignment::any;
};

struct ChainDirective : Directive {
    std::vector<Function> outputs;
    int rows = 128, keys = 0, size = 128, value_size = 128;
    bool gathers = false, any_size = false, is_paired = false, is_streamed = false;
};

/// Rides on the pipeline as a lowering pass, the one thing that a Pipeline can own for us.
struct Directives : IRMutator {
    std::deque<TensorCoreDirective> tensor_cores;
    std::deque<RowDirective> row_kernels;
    std::deque<ChainDirective> chains;
    bool has_schedule = false; // Even one with no lines asks for the GPU.
    bool taken = false;        // By Sylvite's compiler. Any other would ignore the directives, so the pass stops it.

    static Directives &of(Pipeline pipeline);

    using IRMutator::mutate;
    Stmt mutate(const Stmt &statement) override;
};

const planning::Family &descriptor_of(Sm family);
Sm family_of(abi::Architecture architecture);

using FuncNamer = std::function<std::string(const Function &)>;
std::string identifier_of(const Function &f);

/// The directive as C++ that would make it again, apart from its condition.
std::string source_of(const TensorCoreDirective &directive, const FuncNamer &name = identifier_of);
std::string source_of(const RowDirective &directive, const FuncNamer &name = identifier_of);
std::string source_of(const ChainDirective &directive, const FuncNamer &name = identifier_of);
std::string names_of(const std::vector<Function> &funcs, const FuncNamer &name = identifier_of);

} // namespace sylvite::backend
