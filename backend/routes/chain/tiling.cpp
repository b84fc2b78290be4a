#include "backend/routes/chain/tiling.h"

#include "backend/algorithm/buffers.h"
#include "backend/routes/chain/operands.h"
#include "planning/arithmetic.h"

namespace sylvite::backend {
namespace {

constexpr int control_bytes = 1024; // Barriers, and what they pass.

int bytes_of(const ChainShape &s) {
    return control_bytes +
           2 * (s.query_stages * s.rows * s.size + s.keys * (s.key_stages * s.size + s.value_stages * s.value_size));
}

void assign_roles(ChainShape &s) {
    const int groups = s.rows / 64;
    // A lone warpgroup leaves room for more warps that gather.
    s.producer_warps = s.gathers && groups * s.blocks_per_sm == 1 ? 8 : 4;
    s.threads = 32 * s.producer_warps + 128 * groups;
    const int at_launch = 65536 / (s.threads * s.blocks_per_sm) / 8 * 8;
    if (at_launch > 255) return;
    const int gathering = s.producer_warps == 8 ? 128 : s.value_size > 192 ? 56 : 72;
    s.producer_registers = s.gathers ? gathering : groups > 2 ? 32 : 40;
    const int left = at_launch * s.threads - s.producer_registers * 32 * s.producer_warps;
    s.consumer_registers = left / (128 * groups) / 8 * 8;
}

/// A second tile of queries comes first, since it lets the next tile's loads start before this one ends.
void add_stages(ChainShape &s, int limit) {
    for (int *stages : {&s.query_stages, &s.key_stages, &s.value_stages, &s.key_stages, &s.value_stages}) {
        ++*stages;
        if (bytes_of(s) > limit) --*stages;
    }
}

void require_sizes(const ChainDirective &d, const Chain &chain) {
    for (const auto &[size, extent] : {std::pair(d.size, chain.size), {d.value_size, chain.value_size}}) {
        require(size > 0 && size % 64 == 0 && size <= abi::max_chain_size, "a size is ", size,
                "; it must be 64, 128, 192 or 256");
        require(d.any_size || fixed_size(extent, chain).value_or(0) <= size, "a size is ", size,
                ", but the formula's is ", extent);
    }
}

int shared_limit(abi::Architecture architecture, int blocks_per_sm) {
    const int reserved = planning::reserved_shared_bytes;
    return (planning::portable_shared_bytes(planning::family_of(architecture.sm)) + reserved) / blocks_per_sm -
           reserved;
}

/// Each warp has stages of its own. One holds the queries, the warp's part of a step, or the sums of eight rows.
std::vector<ChainShape> streamed_shapes(const ChainDirective &d, const Chain &chain, abi::Architecture architecture,
                                        ChainShape s) {
    constexpr int warps = abi::streamed_chain_warps, most_stages = 4, usual_stage_bytes = 8192;
    require(d.rows == 16 && (d.keys == 0 || d.keys == 16 * warps || d.keys == 32 * warps), "the tile has ", d.rows,
            " rows and ", d.keys, " keys; with streamed() it must have 16 rows, and 64 or 128 keys if any are given");
    require(!d.is_paired && !d.any_size, "streamed() goes with neither paired() nor any_size()");
    for (const Expr &operand : {chain.key, chain.value})
        require(source_of_operand(operand) && stored_bytes(operand) <= 2,
                "streamed() needs keys and values that are each computed from a row of 8 or 16 bits");
    const int key_bytes = s.size * stored_bytes(chain.key) + s.value_size * stored_bytes(chain.value);
    s.keys = d.keys > 0 ? d.keys : warps * (32 * key_bytes <= usual_stage_bytes ? 32 : 16);
    std::tie(s.main_loop, s.threads) = std::pair(abi::MainLoop::streamed, 32 * warps);
    s.stage_bytes = planning::round_up(
        std::max({s.keys / warps * key_bytes, 2 * s.rows * s.size, 32 * (abi::partial_totals + s.value_size)}), 128);
    const int other_bytes = 2 * control_bytes + 2 * s.rows * s.size;
    std::vector<ChainShape> shapes;
    for (s.blocks_per_sm = 3; s.blocks_per_sm > 0; s.blocks_per_sm--) {
        const int room = shared_limit(architecture, s.blocks_per_sm) - other_bytes;
        s.key_stages = s.value_stages = std::min(room / (warps * s.stage_bytes), most_stages);
        s.shared_bytes = other_bytes + s.key_stages * warps * s.stage_bytes;
        if (s.key_stages > 1) shapes.push_back(s);
    }
    require(!shapes.empty(), "it needs more than ", shared_limit(architecture, 1),
            " bytes of shared memory; use a smaller tile");
    return shapes;
}

} // namespace

std::string ChainShape::name() const {
    return concat("chain_", rows, "x", keys, "_d", size, value_size != size ? concat("v", value_size) : "",
                  gathers && main_loop == abi::MainLoop::wgmma ? "_gather" : "",
                  is_streamed()       ? "_streamed"
                  : blocks_per_sm > 1 ? "_paired"
                                      : "",
                  takes_any_size ? "_pieces" : "");
}

std::optional<int> fixed_size(const Expr &size, const Chain &chain) {
    Expr known = simplify(size);
    if (const auto *var = known.as<Variable>()) {
        const Function &output = chain.outputs[0].func;
        const std::optional<BufferField> field = parse_buffer_field(var->name);
        const Parameter buffer = var->param.defined() ? var->param : output.output_buffers()[0];
        if (!field || field->field != "extent" || field->buffer != buffer.name()) return std::nullopt;
        known = buffer.extent_constraint(field->dimension);
        for (const Bound &bound : output.schedule().bounds())
            if (field->buffer == output.name() && bound.var == output.args()[field->dimension]) known = bound.extent;
    }
    return known.defined() ? as_const_int(simplify(known)) : std::nullopt;
}

bool is_made_of_tensors(const Chain &chain) {
    return !chain.guards_values && query_tensor(chain) && key_tensor(chain, chain.key, chain.size) &&
           key_tensor(chain, chain.value, chain.value_size);
}

std::vector<ChainShape> chain_shapes(const ChainDirective &d, const Chain &chain, abi::Architecture architecture) {
    const bool by_warpgroups = descriptor_of(d.family).main_loop == abi::MainLoop::wgmma && !d.any_size;
    require_sizes(d, chain);
    require(d.keys >= 0 && d.keys % 16 == 0 && d.keys <= 256, "the tile has ", d.keys,
            " keys; it must have a multiple of 16, at most 256");
    ChainShape shape;
    std::tie(shape.rows, shape.size, shape.value_size) = std::tuple(d.rows, d.size, d.value_size);
    if (d.is_streamed) return streamed_shapes(d, chain, architecture, shape);
    shape.gathers = d.gathers || !by_warpgroups;
    shape.takes_any_size = d.any_size;
    if (d.any_size) shape.key_stages = shape.value_stages = 1;
    if (by_warpgroups) {
        require(d.rows == 64 || d.rows == 128 || (d.rows == 192 && !d.gathers && d.value_size <= 128), "the tile has ",
                d.rows, " rows; it must have 64 or 128, or 192 without gather() and with a value size up to 128");
        require(d.gathers || is_made_of_tensors(chain), "TMA can't read its operands, since one is computed or paged, "
                                                        "or masked values must stay unread; add gather()");
        shape.main_loop = abi::MainLoop::wgmma;
        require(!d.is_paired || d.rows == 64, "the tile has ", d.rows, " rows; with paired() it must have 64");
        shape.blocks_per_sm = d.is_paired ? 2 : 1;
        assign_roles(shape);
    } else {
        require(d.rows > 0 && d.rows % 16 == 0 && d.rows <= 128, "the tile has ", d.rows,
                " rows; it must have a multiple of 16, at most 128");
        require(!d.is_paired, "paired() is only for Hopper, and not for any_size()");
        shape.threads = 2 * d.rows;
    }

    constexpr int other_registers = 26;
    const int limit = shared_limit(architecture, shape.blocks_per_sm);
    const int registers = shape.consumer_registers > 0 ? shape.consumer_registers : 255;
    std::vector<ChainShape> shapes;
    const std::vector<int> usual = by_warpgroups ? std::vector{128, 96, 80, 64, 32} : std::vector{64, 32, 16};
    for (const int keys : d.keys > 0 ? std::vector{d.keys} : usual) {
        shape.keys = keys;
        if (bytes_of(shape) > limit || (d.value_size + keys) / 2 + chain.terms * keys / 4 + other_registers > registers)
            continue;
        ChainShape &fitted = shapes.emplace_back(shape);
        if (by_warpgroups) add_stages(fitted, limit);
        fitted.shared_bytes = bytes_of(fitted);
    }
    require(!shapes.empty(), "it needs more than ", limit, " bytes of shared memory, or more than ", registers,
            " registers; use a smaller tile");
    // A third stage of keys gains more than a longer step.
    std::ranges::stable_partition(shapes, [](const ChainShape &s) { return s.key_stages > 2; });
    return shapes;
}

} // namespace sylvite::backend
