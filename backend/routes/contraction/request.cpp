#include "backend/routes/contraction/request.h"

namespace sylvite::backend {
namespace {

/// Clears `holds` where the access is no such matrix.
abi::MatrixOf<Expr> as_matrix(const Contraction &c, const LinearAccess &access, const AxisList &outer,
                              const AxisList &inner, const std::map<size_t, OperandIndex> &indices, Expr &holds) {
    const auto stride = [&](const AxisList &axes) {
        const FlatStride flat = flatten_strides(access, axes);
        holds = holds && flat.holds;
        return flat.stride;
    };
    abi::MatrixOf<Expr> matrix{access.address, stride(outer), stride(inner), {}, {}};
    for (size_t d = 0; d < c.batch.size(); d++)
        matrix.batch_stride[d] = indices.contains(d) ? access.strides.at(axis::index(d)) : stride(c.batch[d]);
    return matrix;
}

/// Whether the operand's main load has its rows along its buffer's densest dimension.
Expr lanes_cross_rows(const Contraction &c, const AxisList &rows, const Reader &reader) {
    if (reader.runs[0].loads.empty()) return const_false();
    const auto *access = std::ranges::max(reader.runs[0].loads, {}, &RunLoad::bytes).first.as<Call>();
    Expr crosses = const_false();
    for (int d = 0; d < std::ssize(access->args); d++)
        if (uses(access->args[d], {rows.part(0)}))
            crosses =
                crosses || (cast<int64_t>(buffer_field(buffer_name(access), "stride", d)) == 1 && c.k.extents[0] > 1);
    return crosses;
}

/// The stride from one whole run of k's first axis to the next, or 0 unless that alone keeps it from being a matrix.
Expr line_stride(const Contraction &c, const Operand &operand, const AxisList &rows) {
    AxisList lines = c.k;
    lines.extents[0] = 1;
    Expr holds = const_true(), stride;
    for (const OperandPart &part : operand.parts) {
        const LinearAccess access = part.matrix.value_or(LinearAccess{});
        const Expr along_line = access.strides.at(c.k.part(0));
        const FlatStride across = flatten_strides(access, lines);
        as_matrix(c, access, rows, lines, operand.indices, holds);
        holds = holds && along_line == 1 && (stride.defined() ? across.stride == stride : const_true());
        stride = across.stride;
    }
    return select(holds, stride, 0);
}

void describe_operand(const Contraction &c, const Operand &operand, const AxisList &rows,
                      const std::optional<Reader> &reader, abi::MatrixOf<Expr> *matrices, abi::ReadsOf<Expr> &reads) {
    Expr is_matrix = const_true();
    for (size_t i = 0; i < operand.parts.size(); i++) {
        const std::optional<LinearAccess> &access = operand.parts[i].matrix;
        if (access) {
            matrices[i] = as_matrix(c, *access, rows, c.k, operand.indices, is_matrix);
            continue;
        }
        // A formula's strides say only which batches differ.
        is_matrix = const_false();
        for (size_t d = 0; d < c.batch.size(); d++) {
            Names own = c.batch[d].names();
            own.insert(axis::index(d));
            matrices[i].batch_stride[d] = uses(bundled(operand.parts[i].terms), own) ? 1 : 0;
        }
    }
    reads.is_computed = !is_matrix;
    if (operand.has_lines) {
        reads.line_length = c.k.extents[0];
        reads.line_stride = line_stride(c, operand, rows);
    }
    for (const auto &[d, index] : operand.indices) reads.index_extent[d] = index.extent;
    if (!reader) return;

    reads.takes_runs = const_true();
    for (const RunValues &run : reader->runs) reads.takes_runs = reads.takes_runs && run.holds;
    reads.lanes_cross_rows = lanes_cross_rows(c, rows, *reader);
    if (reader->gathered.empty()) return;
    const Expr vectors = c.k.extents[0] / (16 / operand.bytes());
    reads.gathered_vectors = c.k.is_nested() ? min(vectors & -vectors, 8) : 8;
    for (const GatheredPart &part : reader->gathered)
        reads.gathered_vectors = select(part.holds, reads.gathered_vectors, 0);
}

} // namespace

Readers readers_of(Algorithm &algorithm, const Contraction &c, bool is_streamed) {
    const auto reader_of = [&](const Operand &operand) {
        return operand.is_matrix && !is_streamed ? std::nullopt : std::optional(analyse_reader(algorithm, c, operand));
    };
    // Only a streamed kernel reads a matrix by its formula.
    const bool widens_b = c.b.is_matrix && c.b.is_fp8() && c.a.bytes() == 2;
    Readers readers = {reader_of(c.a), reader_of(widens_b ? widened(c.b, c.a) : c.b)};
    for (std::optional<Reader> &reader : readers)
        if (reader && c.b.is_matrix && (c.a.is_matrix || c.a.is_gathered)) reader->pair_distance = 1;
    return readers;
}

abi::ContractionTraits traits_of(const Contraction &c, const Readers &readers) {
    return {.a_bytes = c.a.bytes(),
            .b_bytes = c.b.bytes(),
            .out_bytes = c.out_bytes(),
            .products = static_cast<int>(c.products()),
            .batch_dims = static_cast<int>(c.batch.size()),
            .has_scales = !c.a.scales.empty() || !c.b.scales.empty(),
            .has_output = c.main_output() != nullptr,
            .is_grouped = c.is_grouped(),
            .bounds_k = c.summed.bounds_k(),
            .terms = c.terms(),
            .a_run = readers[0] ? readers[0]->run() : 0,
            .b_run = readers[1] ? readers[1]->run() : 0,
            .b_stored_bits = readers[1] ? readers[1]->stored_bits() : 8 * c.b.bytes(),
            .row_folds = c.row_folds(),
            .column_granule = c.column_granule(),
            .sums_columns = std::ranges::any_of(c.folds, [](const ProductFold &each) {
                return each.fold == Fold::sum && each.total.type().is_float();
            })};
}

abi::ContractionRequestOf<Expr> request_for(Algorithm &algorithm, const Contraction &c, const Readers &readers) {
    abi::ContractionRequestOf<Expr> request{};
    request.m = c.m.size();
    request.n = max(c.n.size(), 0);
    request.k = max(c.k.size(), 0);
    for (size_t d = 0; d < abi::max_batch_dims; d++) request.batch[d] = d < c.batch.size() ? c.batch[d].size() : 1;
    describe_operand(c, c.a, c.m, readers[0], &request.a, request.a_reads);
    describe_operand(c, c.b, c.n, readers[1], request.b, request.b_reads);
    request.a_format = c.a.format_index;
    request.b_format = c.b.format_index;
    if (const ContractionOutput *out = c.main_output()) {
        Expr is_matrix = const_true();
        request.out = as_matrix(c, as_linear_access(out->access, c.output_axes()).value_or(LinearAccess{}), c.m, c.n,
                                {}, is_matrix);
        const auto code = [](abi::Store store) { return 1 + static_cast<int>(store); };
        if (has_nested_output(c))
            request.scatter = select(is_matrix && !is_scattered(c, out->access), 0,
                                     lies_in_vectors(algorithm, out->access, c.n, 16 / c.out_bytes()),
                                     code(abi::Store::by_vector), code(abi::Store::by_element));
    }
    if (c.maximum) {
        request.maximum = c.maximum->address;
        request.maximum_initial_bits = c.maximum->initial;
    }
    return request;
}

} // namespace sylvite::backend
