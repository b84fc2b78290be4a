#include "backend/routes/contraction/readers.h"

#include "backend/algorithm/builtins.h"
#include "backend/printing/scalar.h"
#include "backend/routes/contraction/pairs.h"

#include <sylvite/fp8.h>

namespace sylvite::backend {
namespace {

constexpr int longest_run = 32, vector_bytes = 16;

Expr stride_in_vectors(const Call *access, int dimension) {
    return cast<int64_t>(buffer_field(buffer_name(access), "stride", dimension)) /
           (vector_bytes / access->type.bytes());
}

class ReaderPrinter {
public:
    ReaderPrinter(Algorithm &algorithm, const Contraction &c, const AxisList &rows, const Reader &reader,
                  Arguments &arguments, Code &code)
        : algorithm_(algorithm), c_(c), rows_(rows), operand_(reader.operand), reader_(reader), arguments_(arguments),
          code_(code) {
        std::vector<Expr> terms;
        for (const OperandPart &part : operand_.parts) terms.push_back(bundled(part.terms));
        all_ = bundled(terms);
        row_loads_ =
            find_outermost(all_, [&](const Expr &e) { return as_access(e) != nullptr && !uses(e, c.k.names()); });
        for (const RunValues &run : reader.runs)
            for (const RunLoad &load : run.loads) lines_.emplace(line_of(load), lines_.size());
    }

    void print(const char *name) {
        code_.open("struct ", name);
        code_.constants("int", {{"element_bytes", operand_.bytes()},
                                {"terms", c_.terms()},
                                {"run", reader_.run()},
                                {"pair_distance", reader_.pair_distance},
                                {"loaded_words", reader_.loaded_words()},
                                {"whole_words", reader_.whole_words()}});
        print_row();
        print_sharing();
        const std::string words = concat(reader_.run() * operand_.bytes() / 4);
        for_each_part("void element", ", u32 (&to)[terms]", &ReaderPrinter::print_element);
        code_.line("template <class Fetcher>");
        for_each_part("void load", ", Fetcher fetcher", &ReaderPrinter::print_load, true);
        for_each_part("void decode", ", const u32 (&from)[loaded_words], u32 (&to)[terms][" + words + "]",
                      &ReaderPrinter::print_decode);
        if (operand_.is_gathered) {
            print_origin();
            print_line_end();
            for_each_part("int offset", "", &ReaderPrinter::print_offset);
        }
        code_.close(";");
    }

private:
    /// Whether a coordinate is the same along the whole row.
    [[nodiscard]] bool is_fixed(const Expr &coordinate) const {
        return !uses(coordinate, c_.k.names()) && !uses(coordinate, {run_index});
    }

    /// The load, with 0 for each coordinate that varies along the row.
    [[nodiscard]] Expr line_of(const RunLoad &load) const {
        const auto *access = load.first.as<Call>();
        std::vector<Expr> fixed = access->args;
        std::ranges::replace_if(fixed, [&](const Expr &coordinate) { return !is_fixed(coordinate); }, 0);
        return Call::make(access->type, access->name, fixed, access->call_type, access->func, access->value_index,
                          access->image, access->param);
    }

    PointwisePrinter row_printer() {
        PointwisePrinter printer(algorithm_, arguments_, code_, "1", Int(64));
        for (size_t i = 0; i < rows_.extents.size(); i++)
            printer.define(variable(rows_.part(i)), concat("row.at[", i, "]"));
        c_.define_batch(printer, arguments_, "row.batch");
        return printer;
    }

    PointwisePrinter run_printer() {
        PointwisePrinter printer = row_printer();
        for (size_t i = 0; i < row_loads_.size(); i++) printer.define(row_loads_[i], concat("row.value_", i));
        return printer;
    }

    std::string guard(const Expr &needed) {
        return is_const_one(needed) ? "" : "if (" + row_printer().value(needed) + ") ";
    }

    /// What is the same for every k is loaded once.
    void print_row() {
        code_.open("struct Row");
        code_.line("int at[", rows_.extents.size(), "];");
        code_.line("Batch batch;");
        for (size_t i = 0; i < row_loads_.size(); i++) code_.line(type_name(row_loads_[i].type()), " value_", i, ";");
        for (const auto &[line, index] : lines_) code_.line("const ", type_name(line.type()), " *line_", index, ";");
        code_.close(";");
        code_.open("static INLINE Row row(const Arguments &args, int, int at, const Batch &batch)");
        code_.line("Row row = {{}, batch};");
        PointwisePrinter parts(algorithm_, arguments_, code_, "1");
        rows_.define(parts, arguments_, "at", false);
        for (size_t i = 0; i < rows_.extents.size(); i++)
            code_.line("row.at[", i, "] = opaque(", parts.value(variable(rows_.part(i))), ");");
        for (size_t i = 0; i < row_loads_.size(); i++) {
            const Expr needed = is_needed_by(all_, row_loads_[i]);
            code_.open(is_const_one(needed) ? "" : "if (" + row_printer().value(needed) + ")");
            code_.line("row.value_", i, " = ", row_printer().value(row_loads_[i]), ";");
            code_.close();
        }
        for (const auto &[line, index] : lines_)
            code_.line("row.line_", index, " = opaque(&", run_printer().element(line.as<Call>()), ");");
        code_.line("return row;");
        code_.close();
    }

    void print_sharing() {
        code_.open("static INLINE int sharing_shift(const Arguments &args)");
        const std::string shift = row_printer().value(reader_.sharing_shift());
        code_.line("return ", shift, ";");
        code_.close();
    }

    /// A function that `counts_runs` takes a run's index for its k.
    void for_each_part(const char *function, const std::string &parameters,
                       void (ReaderPrinter::*print_body)(size_t, PointwisePrinter &), bool counts_runs = false) {
        code_.open("static INLINE ", function, "(const Arguments &args, int part, const Row &row, int ",
                   counts_runs ? "index" : "k", parameters, ")");
        if (counts_runs) code_.line("[[maybe_unused]] const int k = index * run;");
        for (size_t part = 0; part < operand_.parts.size(); part++) {
            if (part > 0) code_.open_else();
            if (part == 0 && operand_.parts.size() > 1) code_.open("if (part == 0)");
            PointwisePrinter printer = run_printer();
            c_.k.define(printer, arguments_, "k", false);
            const bool is_counted = counts_runs && !c_.k.is_nested();
            printer.define(variable(run_index),
                           is_counted ? "index"
                                      : concat("int(u32(", printer.value(variable(c_.k.part(0))), ") / run)"));
            (this->*print_body)(part, printer);
        }
        if (operand_.parts.size() > 1) code_.close();
        code_.close();
    }

    void print_element(size_t part, PointwisePrinter &printer) {
        const std::vector<Expr> &terms = operand_.parts[part].terms;
        for (size_t i = 0; i < terms.size(); i++) code_.line("to[", i, "] = to_word(", printer.value(terms[i]), ");");
    }

    void print_load(size_t part, PointwisePrinter &printer) {
        for (const RunLoad &load : reader_.runs[part].loads) {
            const auto *access = load.first.as<Call>();
            std::string address = concat("reinterpret_cast<const u8 *>(row.line_", lines_.at(line_of(load)), ")");
            for (int d = 0; d < std::ssize(access->args); d++) {
                if (is_fixed(access->args[d])) continue;
                const bool is_contiguous = d == 0 && load.vector_bytes > access->type.bytes();
                const std::string stride = is_contiguous
                                               ? concat(access->type.bytes())
                                               : arguments_.scalar(concat(access->name, "_bytes_", d),
                                                                   saturating_cast<int>(stride_in_bytes(access, d)));
                // In 64 bits, the compiler sees that neighbouring runs lie a constant apart.
                const auto *scaled = is_contiguous ? access->args[d].as<Mul>() : nullptr;
                const std::string place =
                    scaled != nullptr ? concat("i64(", printer.value(scaled->a), ") * ", printer.value(scaled->b))
                                      : concat("i64(", printer.value(access->args[d]), ")");
                address += concat(" + ", place, " * ", stride);
            }
            for (int done = 0; done < load.bytes; done += load.vector_bytes)
                code_.line(guard(load.needed), "fetcher.template fetch<", load.vector_bytes, ">(", load.word + done / 4,
                           ", ", address, " + ", done, ");");
        }
    }

    void print_decode(size_t part, PointwisePrinter &printer) {
        print_decoded_words(reader_.runs[part], reader_.pair_distance, printer, code_);
    }

    void print_origin() {
        std::vector<std::string> origins;
        for (const GatheredPart &part : reader_.gathered)
            origins.push_back(arguments_.pointer(buffer_name(part.access.as<Call>()), part.access.type(),
                                                 origin_address(part.access.as<Call>())));
        code_.line("static INLINE const void *origin(const Arguments &args, int part) { return part == 0 ? ",
                   origins.front(), " : ", origins.back(), "; }");
    }

    /// Where k's first axis next starts again.
    void print_line_end() {
        code_.open("static INLINE int line_end(const Arguments &args, int k)");
        PointwisePrinter printer = row_printer();
        c_.k.define(printer, arguments_, "k", false);
        const std::string first = printer.value(variable(c_.k.part(0)));
        code_.line("return k - ", first, " + ", arguments_.scalar("line_length", c_.k.extents[0]), ";");
        code_.close();
    }

    void print_offset(size_t part, PointwisePrinter &printer) {
        const GatheredPart &gathered = reader_.gathered[part];
        const auto *access = gathered.access.as<Call>();
        std::string offset = printer.value(access->args[0] / (vector_bytes / access->type.bytes()));
        for (int d = 1; d < std::ssize(access->args); d++)
            offset += concat(
                " + ", printer.value(access->args[d]), " * ",
                arguments_.scalar(concat(access->name, "_vectors_", d), cast<int>(stride_in_vectors(access, d))));
        const std::string inside = printer.value(gathered.inside);
        code_.line("const int offset = opaque(", offset, "); // Without a branch.");
        code_.line("return ", inside, " ? offset : padding_offset;");
    }

    Algorithm &algorithm_;
    const Contraction &c_;
    const AxisList &rows_;
    const Operand &operand_;
    const Reader &reader_;
    Arguments &arguments_;
    Code &code_;
    Expr all_;
    std::vector<Expr> row_loads_;
    ExprMap<size_t> lines_;
};

} // namespace

std::optional<GatheredPart> as_gathered(Algorithm &algorithm, const Contraction &c, const OperandPart &part) {
    if (part.terms.size() != 1) return std::nullopt;
    const Assumed assumed = assume_inside(algorithm, part.terms[0], c.k);
    GatheredPart gathered{assumed.value, const_true(), assumed.holds};
    while (const auto *choice = gathered.access.as<Select>()) {
        const bool pads_true = is_const_zero(simplify(choice->true_value));
        if (!pads_true && !is_const_zero(simplify(choice->false_value))) return std::nullopt;
        gathered.inside = gathered.inside && (pads_true ? !choice->condition : choice->condition);
        gathered.access = Expr(pads_true ? choice->false_value : choice->true_value);
    }
    const Call *access = as_access(gathered.access);
    const std::string first = c.k.part(0);
    if (access == nullptr || access->args.empty() || uses(gathered.inside, {first})) return std::nullopt;
    std::vector<Expr> rest = access->args;
    rest[0] = simplify(rest[0] - variable(first));
    const int per_vector = vector_bytes / access->type.bytes();
    const Expr in_vectors = lies_in_vectors(algorithm, gathered.access, c.k, per_vector);
    if (uses(bundled(rest), {first}) || is_const_zero(in_vectors)) return std::nullopt;

    // An offset has 32 bits.
    const std::string buffer = buffer_name(access);
    Expr reach = make_zero(Float(64));
    for (int d = 0; d < std::ssize(rest); d++) {
        const Expr farthest =
            abs(cast<double>(buffer_field(buffer, "min", d))) + cast<double>(buffer_field(buffer, "extent", d)) - 1;
        reach += farthest * abs(cast<double>(cast<int64_t>(buffer_field(buffer, "stride", d)))) / per_vector;
    }
    gathered.holds =
        gathered.holds && in_vectors && c.k.extents[0] % per_vector == 0 && reach < Expr(double{INT32_MAX});
    return gathered;
}

int Reader::loaded_words() const {
    return std::max(std::ranges::max(runs, {}, &RunValues::words).words, 1);
}

int Reader::whole_words() const {
    return std::ranges::max(runs, {}, &RunValues::whole_words).whole_words;
}

Expr Reader::sharing_shift() const {
    Expr least = runs.at(0).sharing_shift;
    for (const RunValues &run : runs) least = min(least, run.sharing_shift);
    return simplify(least);
}

int Reader::stored_bits() const {
    int bytes = 0;
    for (const RunLoad &load : runs.at(0).loads) bytes += load.bytes;
    return std::max(8 * bytes / run(), 1);
}

Reader analyse_reader(Algorithm &algorithm, const Contraction &c, const Operand &operand) {
    // The shortest run that fills a vector, both with what it loads and with what it gives.
    Reader reader{operand, {}, {}};
    const int shortest = vector_bytes / operand.bytes();
    const int64_t inner_extent = c.k.is_nested() ? as_const_int(simplify(c.k.extents[0])).value_or(0) : 0;
    for (int length = shortest;; length *= 2) {
        reader.runs.clear();
        for (const OperandPart &part : operand.parts)
            reader.runs.push_back(analyse_runs(algorithm, part.terms, c.k, length));
        int bytes = 0;
        for (const RunLoad &load : reader.runs[0].loads) bytes += load.bytes;
        if (bytes >= vector_bytes || length == longest_run || inner_extent % (2LL * length) != 0) break;
    }
    for (const OperandPart &part : operand.parts)
        if (const auto gathered = operand.is_gathered ? as_gathered(algorithm, c, part) : std::nullopt)
            reader.gathered.push_back(*gathered);
    return reader;
}

Operand widened(const Operand &operand, const Operand &other) {
    Operand wide = operand;
    wide.formats = other.formats;
    for (OperandPart &part : wide.parts) {
        const auto decoded = [&](const std::string &format) {
            const Expr code = variable("contraction.code", UInt(8));
            const Expr value = mark_builtins(format == "e4m3" ? decode_e4m3(code) : decode_e5m2(code));
            return cast(other.parts[0].terms[0].type(), substitute(code, part.terms[0], value));
        };
        const Expr usual = decoded(operand.formats[0]);
        part.terms = {operand.formats.size() == 1
                          ? usual
                          : select(operand.format_index == 0, usual, decoded(operand.formats[1]))};
    }
    return wide;
}

void print_reader(Algorithm &algorithm, const Contraction &contraction, const AxisList &rows, const Reader &reader,
                  const char *name, Arguments &arguments, Code &code) {
    ReaderPrinter(algorithm, contraction, rows, reader, arguments, code).print(name);
}

} // namespace sylvite::backend
