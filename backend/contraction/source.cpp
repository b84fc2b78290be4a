#include "backend/contraction/source.h"

#include "backend/cuda/code.h"

namespace sylvite::backend {
namespace {

std::string forms(const Operand &operand, bool transposable) {
    std::vector<std::string> all;
    all.reserve(2);
    for (const std::string &format : operand.formats) all.push_back("Form<" + format + ">");
    if (transposable) all.push_back("Form<" + operand.formats[0] + ", true>");
    return "Forms<" + join(all) + ">";
}

void print_schedule(Code &code, const Contraction &c, const Tiling &t) {
    code.open("struct Schedule");
    code.line("using AForms = ", forms(c.a, t.a_transposable), ";");
    code.line("using BForms = ", forms(c.b, t.b_transposable), ";");
    code.constants("int", {{"tile_m", t.tile_m}, {"tile_n", t.tile_n}, {"tile_k", t.tile_k}, {"stages", t.stages}});
    code.constants("int", {{"cluster_m", t.cluster_m}, {"cluster_n", t.cluster_n}, {"max_splits", t.max_splits}});
    code.constants("int",
                   {{"narrowest_n", t.narrowest_n}, {"width_step", t.width_step}, {"most_stages", t.most_stages}});
    code.constants("int", {{"a_scale_span", t.a_scale_span}, {"b_scale_span", t.b_scale_span}});
    code.constants(
        "int", {{"terms_at_once", t.terms_at_once}, {"term_slots", t.term_slots}, {"shared_bytes", t.shared_bytes}});
    code.flags({{"persistent", t.persistent}, {"swap_operands", t.swap_operands}, {"promotes", t.promotes}});
    code.flags({{"uses_tma", t.uses_tma()}, {"device_maps", t.device_maps}, {"has_window", t.has_window}});
    code.flags(
        {{"has_clusters", !t.multiplies_by_warp()}, {"stages_scales", !t.multiplies_by_warp()}, {"pairs", t.pairs()}});
    if (t.multiplies_by_warp()) {
        code.constants("int", {{"warps_m", t.warps_m}, {"warps_n", t.warps_n}});
        code.flags({{"native_fp8", t.native_fp8}, {"full_rate_fp8", t.full_rate_fp8}});
    } else {
        code.flags({{"ping_pong", t.ping_pong}, {"defers_outputs", t.defers_outputs}});
        code.constants("int", {{"patch_n", t.patch_n}, {"chunk_n", t.chunk_n}, {"chunks_per_warp", t.chunks_per_warp}});
    }
    if (!t.multiplies_by_warp())
        code.constants("int", {{"consumers", t.consumers},
                               {"producer_registers", t.producer_registers},
                               {"consumer_registers", t.consumer_registers}});
    code.close(";");
}

void print_wgmma_operands(Code &code, const Tiling &t) {
    const int columns = t.swap_operands ? t.tile_m : t.tile_n;
    std::vector<std::string> names, operands;
    for (int i = 0; i < columns / 2; i++) {
        names.push_back(concat("%", i));
        operands.push_back(concat("\"+f\"(d[", i, "])"));
    }
    std::vector<std::string> widths;
    for (int cut = 0; cut <= t.tile_n - t.narrowest_n; cut += t.width_step)
        widths.push_back(concat("X(", columns - cut, ", \"{", join(std::span(names).first((columns - cut) / 2), ","),
                                "}\", __VA_ARGS__)"));
    code.line("#define WGMMA_WIDTHS(X, ...) ", join(widths, " \\\n    "));
    code.line("#define WGMMA_SUM_OPERANDS(d) ", join(operands, ","));
    for (int i = 0; i < 7; i++) code.line("#define WGMMA_IN", i, " \"%", columns / 2 + i, "\"");
}

} // namespace

std::string contraction_source(const Contraction &contraction, const Tiling &tiling, const std::string &algorithm,
                               const std::string &symbol) {
    constexpr std::array main_loops = {"mma", "tma_mma", "wgmma", "tcgen05"};
    Code code;
    code.line("#include \"contraction/prelude.cuh\"\n");
    code.line(algorithm);
    print_schedule(code, contraction, tiling);
    code.line();
    if (tiling.main_loop == abi::MainLoop::wgmma) print_wgmma_operands(code, tiling);
    code.line("#include \"contraction/", main_loops.at(static_cast<size_t>(tiling.main_loop)), "_kernel.cuh\"\n");
    code.kernel(symbol, tiling.threads, tiling.blocks_per_sm, "ContractionParams", "run_contraction");
    return code.text();
}

std::string helper_source(const std::string &name, const char *params, const abi::KernelRecord &record) {
    Code code;
    code.line("#include \"contraction/", name, ".cuh\"\n");
    code.open("extern \"C\" __global__ void __launch_bounds__(", record.threads, ") ", record.symbol,
              "(const __grid_constant__ ", params, " params)");
    code.line("run_", name, "(params);");
    code.close();
    return code.text();
}

} // namespace sylvite::backend
