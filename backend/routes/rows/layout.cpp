#include "backend/routes/rows/layout.h"

#include "backend/algorithm/buffers.h"

namespace sylvite::backend {
namespace {

constexpr int largest_cluster = 8, most_vectors = 16;
constexpr int most_cluster_words = 32; // Each has a barrier, which one lane sets up.

/// Everything that the kernel computes, as one Expr.
Expr all_of(const RowChain &chain) {
    std::vector<Expr> all;
    for (const RowReduction &reduction : chain.reductions)
        all.insert(all.end(), {reduction.term, reduction.mask, reduction.weight});
    for (const RowOutput &output : chain.outputs) all.push_back(output.value);
    return bundled(all);
}

Expr needs(const Expr &e, const Expr &part, ExprMap<Expr> &known) {
    if (graph_equal(e, part)) return const_true();
    if (const auto found = known.find(e); found != known.end()) return found->second;
    Expr condition = const_false();
    if (const auto *choice = e.as<Select>(); choice != nullptr && is_known_to_host(choice->condition)) {
        condition =
            select(choice->condition, needs(choice->true_value, part, known), needs(choice->false_value, part, known));
    } else {
        for (const Expr &child : children(e)) condition = condition || needs(child, part, known);
    }
    return known[e] = simplify(condition);
}

/// How far a line's rows start from a vector's alignment, in elements: the first row, and each step to another.
std::vector<Expr> misalignments(const RowChain &chain, const Expr &access, int vector_size) {
    const LinearAccess line = as_linear_access(access, chain.axes()).value_or(LinearAccess{});
    std::vector<Expr> all = {line.address / access.type().bytes() % vector_size};
    for (size_t d = 0; d < chain.rows.size(); d++)
        all.push_back(select(chain.rows[d] > 1, line.strides.at(axis::row(d)) % vector_size, 0));
    return all;
}

Expr alignment_condition(const RowChain &chain, const RowStreams &streams, bool peels) {
    const abi::RowTraits &traits = streams.traits;
    Expr holds = peels ? const_true() : chain.columns % traits.vector_size == 0;
    const auto add = [&](const Expr &access, const Expr &is_used) {
        Expr fits = as_linear_access(access, chain.axes()).value_or(LinearAccess{}).strides.at(axis::column) == 1;
        const std::vector<Expr> own = misalignments(chain, access, traits.vector_size);
        for (size_t i = 0; i < own.size() && !(peels && is_shared(chain, access)); i++)
            fits = fits && own[i] == (peels ? misalignments(chain, streams.first, traits.vector_size)[i]
                                            : make_zero(own[i].type()));
        holds = holds && (!is_used || fits);
    };
    for (const Expr &line : lines_read(chain)) add(line, is_needed(chain, line));
    for (const RowOutput &output : chain.outputs)
        if (output.span == Span::element) add(output.access, Algorithm::extent_of(output.func, 0) > 0);
    return holds;
}

Expr density_condition(const RowChain &chain, const RowStreams &streams) {
    Expr holds = const_true();
    for (const Expr &access : streams.lines) {
        const auto output =
            std::ranges::find_if(chain.outputs, [&](const RowOutput &o) { return o.access.same_as(access); });
        const Expr is_used =
            output == chain.outputs.end() ? is_needed(chain, access) : Algorithm::extent_of(output->func, 0) > 0;
        const LinearAccess line = as_linear_access(access, chain.axes()).value_or(LinearAccess{});
        Expr elements = cast<int64_t>(chain.columns);
        for (size_t d = 0; d < chain.rows.size(); d++) {
            holds = holds && (!is_used || chain.rows[d] <= 1 || line.strides.at(axis::row(d)) == elements);
            elements *= chain.rows[d];
        }
    }
    return holds;
}

/// Such a pointwise kernel loads single elements, which coalesce only if each lane takes few.
bool reads_with_gaps(const RowChain &chain) {
    return chain.reductions.empty() && contains(all_of(chain), [](const Expr &e) {
               return as_access(e) != nullptr && uses(e, {axis::column}) && is_const(e.as<Call>()->args[0]);
           });
}

/// A vector is whole words of each type that it is loaded or stored in.
int shortest_vector(const RowChain &chain) {
    const bool has_bytes =
        contains(all_of(chain), [](const Expr &e) { return as_access(e) != nullptr && e.type().bytes() == 1; }) ||
        std::ranges::any_of(chain.outputs, [](const RowOutput &output) { return output.value.type().bytes() == 1; });
    return has_bytes ? 4 : 2;
}

} // namespace

Expr is_needed(const RowChain &chain, const Expr &part) {
    ExprMap<Expr> known;
    return needs(all_of(chain), part, known);
}

bool is_always_loaded(const RowChain &chain, const Expr &e) {
    return std::ranges::all_of(find_outermost(e, as_access),
                               [&](const Expr &load) { return is_const_one(is_needed(chain, load)); });
}

bool uses_totals(const RowChain &chain, const Expr &e) {
    return std::ranges::any_of(chain.reductions, [&](const RowReduction &r) { return uses_total(e, r); });
}

int64_t column_divisor(const Expr &e) {
    const auto *quotient = e.as<Div>();
    if (quotient == nullptr || !equal(quotient->a, variable(axis::column))) return 0;
    return std::max<int64_t>(as_const_int(quotient->b).value_or(0), 0);
}

bool is_shared(const RowChain &chain, const Expr &line) {
    return !chain.rows.empty() && !uses(line, {axis::row(0)});
}

bool is_transposed(const RowChain &chain, const Expr &e) {
    return chain.gathers_transposes && chain.reductions.empty() && is_load_along(chain, e, axis::column) &&
           !uses(e.as<Call>()->args[0], {axis::column}) && uses(e.as<Call>()->args[0], {axis::row(0)}) &&
           as_linear_access(e, chain.axes()).has_value();
}

bool is_load_along(const RowChain &chain, const Expr &e, const std::string &along) {
    return as_access(e) != nullptr && e.type().bits() <= 32 && uses(e, {along}) && !uses_totals(chain, e);
}

bool is_line(const RowChain &chain, const Expr &e, const std::string &along) {
    if (!is_load_along(chain, e, along) || (along == axis::column && is_transposed(chain, e))) return false;
    return as_linear_access(e, chain.axes()).has_value();
}

std::vector<Expr> lines_read(const RowChain &chain) {
    return find_outermost(all_of(chain), [&](const Expr &e) { return is_line(chain, e, axis::column); });
}

RowStreams analyse_streams(const RowChain &chain) {
    RowStreams streams;
    abi::RowTraits &traits = streams.traits;
    std::vector<Expr> &lines = streams.lines = lines_read(chain);
    std::erase_if(lines, [&](const Expr &line) { return is_shared(chain, line); });
    streams.may_peel = !contains(all_of(chain), [](const Expr &node) {
        return node.as<Div>() != nullptr && equal(node.as<Div>()->a, variable(axis::column));
    });
    for (const RowOutput &output : chain.outputs) {
        if (output.span == Span::element) lines.push_back(output.access);
        traits.writes_elements |= output.span == Span::element || output.span == Span::run;
    }
    int widest = lines.empty() ? 4 : 1;
    for (const Expr &line : lines) {
        widest = std::max(widest, line.type().bytes());
        traits.column_bytes += line.type().bytes();
    }
    // A pointwise kernel is launched to suit what it transposes.
    const std::vector<Expr> transposed =
        find_outermost(all_of(chain), [&](const Expr &e) { return is_transposed(chain, e); });
    if (!lines.empty()) streams.first = transposed.empty() ? lines[0] : transposed[0];
    streams.may_peel &= transposed.empty();

    traits.vector_size = std::min(16 / widest, chain.block_columns > 0 ? std::max(chain.block_columns, 4) : 16);
    streams.has_gaps = reads_with_gaps(chain);
    if (streams.has_gaps) traits.vector_size = shortest_vector(chain);
    traits.first_bytes = lines.empty() ? 1 : streams.first.type().bytes();
    streams.may_peel &= chain.block_columns == 0 && !lines.empty();
    traits.levels = chain.levels;
    for (const RowReduction &reduction : chain.reductions)
        traits.reductions += reduction.span == Span::run ? 0 : reduction.words();
    traits.block_columns = chain.block_columns;
    traits.block_rows = chain.block_rows;
    streams.alignment = select(alignment_condition(chain, streams, false), static_cast<int>(abi::Alignment::aligned),
                               streams.may_peel ? alignment_condition(chain, streams, true) : const_false(),
                               static_cast<int>(abi::Alignment::peeled), static_cast<int>(abi::Alignment::any));
    streams.is_dense = streams.may_peel ? density_condition(chain, streams) : const_false();
    return streams;
}

abi::RowLayout derive_layout(const RowDirective &d, const RowChain &chain, const RowStreams &streams,
                             abi::Architecture architecture) {
    const abi::RowTraits &traits = streams.traits;
    // Peeling would cut across blocks, so such a kernel takes odd widths by the general code.
    const abi::Alignment alignment =
        d.alignment == abi::Alignment::peeled && !streams.may_peel ? abi::Alignment::any : d.alignment;
    abi::RowLayout layout{abi::Walk::held, d.vectors, abi::most_row_threads, 1, alignment};
    require(d.vectors >= 1 && d.vectors <= most_vectors, "vectors(", d.vectors, ") must be from 1 to ", most_vectors);
    const int lanes = chain.block_columns / traits.vector_size;
    require(chain.block_columns == 0 || (lanes >= 1 && lanes <= 32), "its blocks are ", chain.block_columns,
            " wide; they must be from ", traits.vector_size, " to ", 32 * traits.vector_size, " for these types");
    require(d.spread != RowSpread::cluster || traits.reductions <= most_cluster_words, "its totals take ",
            traits.reductions, " words, and a cluster can exchange ", most_cluster_words,
            "; use per_block() or split()");
    if (d.spread == RowSpread::staged) {
        require(streams.may_peel && !chain.rows.empty(), "staged() needs a dimension of rows, ",
                "elements of at most 32 bits, and no division of the column; remove it");
        require(d.alignment == abi::Alignment::any, "staged() takes any width; remove aligned() or peeled()");
        return {abi::Walk::staged, 1, 32, 1, abi::Alignment::peeled};
    }
    if (chain.has(Span::tile)) {
        const int rows_at_once = abi::tile_warps * 32 / lanes;
        require(d.spread == RowSpread::block, "a reduction over tiles takes a block for each; use per_block()");
        require(chain.block_rows <= most_vectors * rows_at_once, "its tiles have ", chain.block_rows, " rows; at most ",
                most_vectors * rows_at_once, " fit");
        return {abi::Walk::tiles, (chain.block_rows + rows_at_once - 1) / rows_at_once, abi::most_row_threads, 1,
                alignment};
    }
    // Smaller blocks let a third, or a fourth, share a multiprocessor when threads hold many registers.
    if (d.vectors >= 8 && d.spread == RowSpread::cluster) layout.most_threads /= 2;
    switch (d.spread) {
    case RowSpread::warp: layout.most_threads = 32; break;
    case RowSpread::block:
    case RowSpread::staged: break;
    case RowSpread::cluster:
        require(planning::family_of(architecture.sm).has_clusters,
                "per_cluster() needs Sm::Hopper; use per_block() or split()");
        require(d.most_blocks >= 2 && d.most_blocks <= largest_cluster, "per_cluster(", d.most_blocks,
                ") must be from 2 to ", largest_cluster);
        layout.most_blocks = d.most_blocks;
        break;
    case RowSpread::across:
    case RowSpread::strips:
    case RowSpread::transposed: {
        static const std::map<RowSpread, std::pair<const char *, abi::Walk>> strided = {
            {RowSpread::across, {"across_rows()", abi::Walk::across}},
            {RowSpread::strips, {"in_strips()", abi::Walk::strips}},
            {RowSpread::transposed, {"transposed()", abi::Walk::transposed}}};
        const auto &[directive, walk] = strided.at(d.spread);
        require(!chain.rows.empty() && chain.block_columns == 0, directive,
                " needs a dimension of rows, and no reduction by blocks; remove it");
        require(d.alignment == abi::Alignment::any, directive, " takes any alignment; remove aligned() or peeled()");
        require(walk != abi::Walk::transposed || !traits.writes_elements, directive,
                " takes only outputs with one value for each row; use across_rows()");
        layout.walk = walk;
    }
        [[fallthrough]];
    case RowSpread::split:
        require(d.most_blocks >= 1 && d.most_blocks <= abi::most_row_splits, "the split, ", d.most_blocks,
                ", must be from 1 to ", abi::most_row_splits);
        if (d.spread == RowSpread::split) layout.walk = abi::Walk::streamed;
        layout.most_blocks = d.most_blocks;
        break;
    }
    return layout;
}

std::string layout_name(const abi::RowLayout &layout) {
    if (layout.walk == abi::Walk::staged) return "staged";
    const char *held = layout.most_blocks > 1 ? "cluster" : layout.most_threads > 32 ? "block" : "warp";
    const std::array names = {held, "split", "across", "tiles", "strips", "staged", "transposed"};
    return concat(names.at(static_cast<size_t>(layout.walk)), layout.most_blocks > 1 ? concat(layout.most_blocks) : "",
                  "_v", layout.vectors,
                  std::array{"", "_peeled", "_aligned"}.at(static_cast<size_t>(layout.alignment)));
}

} // namespace sylvite::backend
