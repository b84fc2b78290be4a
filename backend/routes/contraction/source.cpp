#include "backend/routes/contraction/source.h"

namespace sylvite::backend {
namespace {

std::string formats(const Operand &operand, bool transposable) {
    std::vector<std::string> all;
    all.reserve(2);
    for (const std::string &format : operand.formats) all.push_back("Format<" + format + ">");
    if (transposable) all.push_back("Format<" + operand.formats[0] + ", true>");
    return "Formats<" + join(all) + ">";
}

void print_mma_shape(Code &code, const Tiling &t) {
    code.line("static constexpr MmaShape mma = {.warps_m = ", t.warps_m, ", .warps_n = ", t.warps_n, std::boolalpha,
              ", .promotes = ", t.promotes, ", .native_fp8 = ", t.native_fp8, ", .full_rate_fp8 = ", t.full_rate_fp8,
              ", .reads_tma_boxes = ", t.uses_tma(), "};");
}

void print_warpgroup_roles(Code &code, const Tiling &t) {
    code.flags(
        {{"ping_pong", t.ping_pong}, {"defers_outputs", t.defers_outputs}, {"transposes_sums", t.transposes_sums}});
    code.constants("int", {{"consumers", t.consumers},
                           {"column_runs", t.column_runs},
                           {"producer_registers", t.producer_registers},
                           {"gather_registers", t.gather_registers},
                           {"consumer_registers", t.consumer_registers}});
    code.constants("int", {{"subtile_width", t.subtile_width},
                           {"chunk_n", t.chunk_n},
                           {"store_buffers", t.store_buffers},
                           {"store_round", t.store_round}});
}

void print_schedule(Code &code, const Contraction &c, const Tiling &t) {
    code.open("struct Schedule");
    code.line("using AFormats = ", formats(c.a, t.a_transposable), ";");
    code.line("using BFormats = ", formats(t.is_streamed() && c.b.is_fp8() ? c.a : c.b, t.b_transposable), ";");
    code.constants("int", {{"tile_m", t.tile_m}, {"tile_n", t.tile_n}, {"tile_k", t.tile_k}});
    code.constants("int",
                   {{"narrowest_m", t.narrowest_m()}, {"narrowest_n", t.narrowest_n()}, {"width_step", t.width_step}});
    code.constants("int", {{"stages", t.stages}, {"most_stages", t.most_stages}, {"shared_bytes", t.shared_bytes}});
    code.constants("int", {{"cluster_m", t.cluster_m}, {"cluster_n", t.cluster_n}, {"max_splits", t.max_splits}});
    code.constants("int", {{"a_scale_span", t.a_scale_span}, {"b_scale_span", t.b_scale_span}});
    code.constants("int", {{"broadcasts_at_once", t.broadcasts_at_once}, {"epilogue_stages", t.epilogue_stages}});
    code.flags({{"persistent", t.persistent}, {"swap_operands", t.swap_operands}, {"promotes", t.promotes}});
    code.flags(
        {{"cluster_shrinks", t.cluster_shrinks}, {"splits_in_cluster", t.splits_in_cluster}, {"pairs", t.pairs()}});
    code.flags({{"device_maps", t.device_maps},
                {"has_window", t.has_window},
                {"stages_hold_scales", !t.multiplies_by_warp()}});
    code.flags({{"gathers_a", t.gathers_a}, {"gathers_b", t.gathers_b}});
    code.flags({{"a_has_lines", t.a_has_lines}, {"b_has_lines", t.b_has_lines}});
    code.constants("int", {{"gather_warps", t.gather_warps}});
    if (t.is_streamed()) {
        code.constants("int", {{"warps_n", t.warps_n}, {"warps_k", t.warps_k}, {"adjacent_runs", t.adjacent_runs}});
        code.flags({{"by_warpgroups", t.streams_by_warpgroups}});
    } else if (t.multiplies_by_warp()) {
        if (!t.is_direct()) print_mma_shape(code, t);
    } else {
        print_warpgroup_roles(code, t);
    }
    code.close(";");
}

} // namespace

void print_wgmma(Code &code, int width, Type sum_type) {
    std::vector<std::string> accumulator, constraints, inputs;
    for (int i = 0; i < width / 2; i++) {
        accumulator.push_back(concat("%", i));
        constraints.push_back(concat(sum_type.is_float() ? "\"+f\"" : "\"+r\"", "(d[", i, "])"));
    }
    for (int i = 0; i < 7; i++) inputs.push_back(concat("\"%", width / 2 + i, "\""));
    code.line("DEFINE_WGMMA(", width, ", \"{", join(accumulator, ","), "}\", ", join(inputs), ", ",
              join(constraints, ","), ");");
}

std::string contraction_source(const Contraction &contraction, const Tiling &tiling, const std::string &algorithm,
                               const std::string &symbol) {
    constexpr std::array<std::pair<const char *, const char *>, 6> kernels = {{{"mma", "Mma"},
                                                                               {"tma_mma", "TmaMma"},
                                                                               {"wgmma", "Wgmma"},
                                                                               {"tcgen05", "Tcgen05"},
                                                                               {"direct", "Direct"},
                                                                               {"streamed", "Streamed"}}};
    const auto [header, kernel] = kernels.at(static_cast<size_t>(tiling.main_loop));
    Code code;
    code.line("#include \"contraction/", header, "_kernel.cuh\"\n");
    code.line(algorithm);
    print_schedule(code, contraction, tiling);
    code.line();
    if (tiling.main_loop == abi::MainLoop::wgmma) {
        const int columns = tiling.swap_operands ? tiling.tile_m : tiling.tile_n;
        for (int cut = 0; cut <= tiling.widest() - tiling.narrowest; cut += tiling.width_step)
            print_wgmma(code, (columns - cut) / tiling.column_runs, contraction.sum_type);
    }
    if (tiling.streams_by_warpgroups) print_wgmma(code, tiling.tile_m, contraction.sum_type);
    if (tiling.saves_registers)
        code.line("struct Rolled : Algorithm {\n    using Algorithm::Algorithm;\n    static constexpr bool is_light = "
                  "false;\n};\n");
    code.kernel(symbol, tiling.threads, tiling.blocks_per_sm, "ContractionParams",
                concat(kernel, "Kernel<Schedule, ", tiling.saves_registers ? "Rolled" : "Algorithm", ">::run").c_str());
    return code.text();
}

std::string helper_source(const std::string &name, const char *params, const abi::KernelRecord &record,
                          const std::string &algorithm) {
    Code code;
    code.line("#include \"contraction/", name, ".cuh\"\n");
    if (!algorithm.empty()) {
        code.line("#include \"rows/folds.cuh\"\n#include \"tile/decoding.cuh\"\n\n", algorithm);
        code.kernel(record.symbol, record.threads, 1, params, concat("run_", name, "<Algorithm>").c_str());
        return code.text();
    }
    code.open("extern \"C\" __global__ void __launch_bounds__(", record.threads, ") ", record.symbol,
              "(const __grid_constant__ ", params, " params)");
    code.line("run_", name, "(params);");
    code.close();
    return code.text();
}

} // namespace sylvite::backend
