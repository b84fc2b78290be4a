#include "backend/routes/rows/source.h"

#include "backend/algorithm/buffers.h"
#include "backend/printing/pointwise.h"
#include "backend/printing/scalar.h"
#include "backend/routes/rows/fold_source.h"
#include "backend/routes/rows/gathered_lines.h"
#include "backend/routes/rows/static_shapes.h"
#include "backend/routes/rows/stepped_values.h"

namespace sylvite::backend {
namespace {

// Lines that every row shares are loaded ahead too, while a thread's vectors fit in this many registers.
constexpr int spare_words = 32;

/// Prints one pass over the row for each level of reductions, and a last for the outputs.
class RowPrinter {
public:
    RowPrinter(Algorithm &algorithm, const RowChain &chain, const RowStreams &streams, const abi::RowLayout &layout,
               Arguments &arguments)
        : algorithm_(algorithm), chain_(chain), streams_(streams), layout_(layout), arguments_(arguments),
          across_(layout.lies_across_rows()), stays_(layout.walk == abi::Walk::held || layout.walk == abi::Walk::tiles),
          staged_(layout.walk == abi::Walk::staged), u_(across_ ? axis::row(0) : axis::column),
          w_(across_ ? axis::column : axis::row(0)) {}

    RowAlgorithm print() {
        code_.open("struct Algorithm");
        if (!across_ && !staged_ && layout_.walk != abi::Walk::tiles) print_prefetch();
        open_function("compute");
        code_.line("constexpr int size = Chunk::vector_size, vectors = Chunk::vectors;");
        if (staged_) stage_lines();
        if (layout_.alignment == abi::Alignment::peeled)
            code_.line("walker.align_to(", global_line(streams_.first), ");");
        if (staged_) code_.line("walker.wait_for_rows();");
        for (int level = 0; level <= chain_.levels; level++) print_pass(level);
        for (const RowOutput &output : chain_.outputs)
            if (output.span == Span::row || output.span == Span::tile) print_row_output(output);
        for (const RowOutput &output : chain_.outputs)
            if (staged_ && output.span == Span::element)
                code_.line(guard_of(output), "walker.copy_out(", global_line(output.access), ", ", line(output.access),
                           ");");
        code_.close();
        code_.close(";");
        return {(gathers_ ? "#include \"rows/gathered_lines.cuh\"\n\n" : "") + code_.text(), most_words_};
    }

private:
    struct Pass {
        std::vector<const RowReduction *> folds, runs;
        std::vector<const RowOutput *> outputs;
        std::vector<Expr> values;

        /// Whether only some rows need it.
        [[nodiscard]] bool is_optional() const {
            return outputs.empty() &&
                   std::ranges::none_of(folds, [](const RowReduction *r) { return is_const(r->is_wanted); });
        }
    };

    void open_function(const char *name, const char *more_parameters = "") {
        code_.open("static INLINE void ", name, "(const Arguments &args, Walker &walker", more_parameters, ")");
    }

    /// What must stand before a statement that reads `access`.
    std::string guard_of(const Expr &access) {
        const Expr wanted = is_needed(chain_, access);
        return is_const(wanted) ? "" : "if (" + row_printer().value(wanted) + ") ";
    }

    /// What must stand before a statement that writes `output`, since all but the first may be empty.
    std::string guard_of(const RowOutput &output) {
        if (&output == chain_.outputs.data()) return "";
        return "if (" + row_printer().value(Algorithm::extent_of(output.func, 0) > 0) + ") ";
    }

    void stage_lines() {
        for (const Expr &access : streams_.lines) {
            const std::string name = staged_lines_[access] =
                code_.fresh(identifier(access.as<Call>()->name) + "_staged");
            code_.line("const auto ", name, " = walker.stage(", global_line(access), ");");
        }
        for (const Expr &access : lines_read(chain_))
            if (staged_lines_.contains(access))
                code_.line(guard_of(access), "walker.copy_in(", global_line(access), ", ", line(access), ");");
    }

    void print_prefetch() {
        open_function("prefetch", ", int ahead");
        for (const Expr &access : lines_read(chain_))
            code_.line(guard_of(access), "walker.prefetch(", line(access), ", ahead);");
        code_.close("\n");
    }

    static std::string total_of(const RowReduction &r) {
        return concat(identifier(r.name), "_", r.total.as<Variable>()->name.substr(std::string_view("rows.").size()));
    }
    static std::string running_of(const RowReduction &r) { return total_of(r) + "_running"; }

    /// An output that needs no reduction is written at once, and kept in place of the inputs that it came from.
    [[nodiscard]] bool is_early(const RowOutput &output) const {
        return stays_ && chain_.levels > 0 && output.span == Span::element && as_access(output.value) == nullptr &&
               !uses_totals(chain_, output.value);
    }

    [[nodiscard]] Pass plan_pass(int level) const {
        Pass pass;
        for (const RowOutput &output : chain_.outputs) {
            if ((output.span != Span::element && output.span != Span::run) ||
                level != (is_early(output) ? 0 : chain_.levels))
                continue;
            pass.outputs.push_back(&output);
            pass.values.push_back(output.value);
        }
        for (auto r = chain_.reductions.rbegin(); r != chain_.reductions.rend(); ++r) {
            const bool is_run = r->span == Span::run;
            if (is_run ? std::ranges::none_of(pass.values, [&](const Expr &e) { return uses_total(e, *r); })
                       : r->level != level)
                continue;
            std::vector<const RowReduction *> &list = is_run ? pass.runs : pass.folds;
            list.insert(list.begin(), &*r);
            pass.values.push_back(r->term);
            for (const Expr &more : {r->mask, r->weight})
                if (!is_const(more)) pass.values.push_back(more);
        }
        return pass;
    }

    std::string line(const Expr &access) {
        return staged_lines_.contains(access) ? staged_lines_.at(access) : global_line(access);
    }

    std::string global_line(const Expr &access) {
        const LinearAccess linear = as_linear_access(access, chain_.axes()).value_or(LinearAccess{});
        const std::string name = identifier(access.as<Call>()->name);
        const auto stride = [&](const std::string &along) {
            const Expr value = linear.strides.contains(along) ? linear.strides.at(along) : Expr(0);
            return is_const(value)
                       ? concat(as_const_int(value).value_or(0))
                       : arguments_.scalar(concat(name, "_", along.substr(along.find('.') + 1), "_stride"), value);
        };
        std::string data = arguments_.pointer(name, access.type(), linear.address);
        // A staged line's rows are counted through all their dimensions.
        for (size_t d = 1; d < chain_.rows.size() && !staged_lines_.contains(access); d++)
            data += concat(" + i64(walker.row.at[", d, "]) * ", stride(axis::row(d)));
        return concat("Line<", type_name(access.type()), ">{", data, ", ", stride(u_), ", ", stride(w_), "}");
    }

    PointwisePrinter row_printer() {
        PointwisePrinter printer(algorithm_, arguments_, code_, "size", Int(64));
        for (size_t d = 0; d < chain_.rows.size(); d++)
            printer.define(variable(axis::row(d)), concat("walker.row.at[", d, "]"));
        if (across_) printer.define_varying(variable(axis::row(0)), "walker.row_at(i)");
        if (layout_.walk == abi::Walk::tiles) {
            printer.define(variable(axis::column), "walker.first_column");
            printer.define(variable(axis::row(0)), "walker.first_row");
        }
        for (const RowReduction &r : chain_.reductions) {
            for (const Expr &part : is_tuple(r) ? r.fields() : std::vector{r.total}) {
                const std::string field = is_tuple(r) ? "." + part.as<Call>()->name : "";
                if (across_) {
                    printer.define_varying(part, total_of(r) + "[i]" + field);
                } else {
                    printer.define(part, total_of(r) + field);
                }
            }
        }
        return printer;
    }

    [[nodiscard]] std::vector<Expr> lines_of(const Pass &pass) const {
        const Expr all = bundled(pass.values);
        std::vector<Expr> lines =
            find_outermost(all, [&](const Expr &e) { return held_.contains(e) || is_line(chain_, e, u_); });
        std::ranges::stable_partition(lines, [&](const Expr &e) { return uses(e, {w_}); });
        return lines;
    }

    [[nodiscard]] int words_of(const Expr &e) const {
        return layout_.vectors * streams_.traits.vector_size * e.type().bytes() / 4;
    }

    /// Loads the lines that come from DRAM, and as many others as there is room for.
    void load_lines(const Pass &pass) {
        int words = 0;
        const size_t held_before = held_.size();
        for (const Expr &access : lines_of(pass)) {
            const bool is_stream = uses(access, {w_}) || chain_.rows.empty();
            // Registers for a wide line that may go unread would cost every call that has none.
            const bool is_wide_option = words_of(access) > 4 * layout_.vectors && !is_const(is_needed(chain_, access));
            const bool has_room = words + words_of(access) <= spare_words && layout_.walk != abi::Walk::transposed;
            if (!held_.contains(access) && !is_stream && (is_wide_option || !has_room)) continue;
            words += words_of(access);
            if (held_.contains(access)) {
                code_.line(held_.at(access), ".forget_uses<saves_registers>();");
                continue;
            }
            const std::string name = held_[access] = declare_vectors(access.type(), access.as<Call>()->name);
            code_.line(guard_of(access), load_call(access), name, ");");
        }
        words += load_gathered_lines(pass, 2 * spare_words - words);
        if (held_.size() > held_before && !staged_) code_.line("end_loads();");
        most_words_ = std::max(most_words_, words);
    }

    /// They come after the plain lines, since they may wait for an index. Returns the registers that they take.
    int load_gathered_lines(const Pass &pass, int room) {
        if (layout_.alignment != abi::Alignment::aligned || layout_.walk == abi::Walk::tiles) return 0;
        const Expr all = bundled(pass.values);
        PointwisePrinter printer = row_printer();
        int words = 0;
        for (const Expr &access :
             find_outermost(all, [&](const Expr &e) { return held_.contains(e) || as_access(e) != nullptr; })) {
            if (held_.contains(access) || is_line(chain_, access, u_) || !is_const_one(is_needed(chain_, access)))
                continue;
            const std::optional<GatheredLine> line = as_gathered_line(chain_, access);
            if (!line || words + words_of(access) > room) continue;
            words += words_of(access);
            gathers_ = true;
            const std::string name = access.as<Call>()->name, begin = printer.value(line->begin),
                              end = printer.value(line->end);
            printer.expect(line->origin);
            const std::string origin = printer.element(line->origin.as<Call>());
            const std::string stride = arguments_.scalar(identifier(name) + "_column_stride", line->stride);
            held_[access] = declare_vectors(access.type(), name);
            code_.line("load_gathered<", std::boolalpha, is_shared(chain_, access), ", ", is_transposed(chain_, access),
                       ">(chunk, &", origin, ", ", stride, ", ", begin, ", ", end, ", ", held_.at(access), ");");
        }
        return words;
    }

    /// What a row's own outputs load would otherwise keep the block waiting at its end.
    void load_for_row_outputs() {
        PointwisePrinter printer = row_printer();
        for (const RowOutput &output : chain_.outputs)
            for (const Expr &access :
                 output.span == Span::row ? find_outermost(output.value, as_access) : std::vector<Expr>())
                if (!uses_totals(chain_, access) && is_const_one(is_needed(chain_, access)))
                    of_row_[access] = printer.value(access);
    }

    std::string load_call(const Expr &access) {
        return concat("chunk.load<", std::boolalpha, is_shared(chain_, access), ">(", line(access), ", ");
    }

    std::string declare_vectors(Type type, const std::string &stem) {
        std::string name = code_.fresh(identifier(stem));
        code_.line("Held<", type_name(type), ", Chunk> ", name, " = {};");
        return name;
    }

    /// Such as "< 64", if `e` compares the column with a constant where one aligned vector ends and the next begins.
    [[nodiscard]] std::optional<std::string> test_of_whole_vectors(const Expr &e) const {
        const bool is_below = e.as<LT>() != nullptr || e.as<LE>() != nullptr;
        if (!is_below && e.as<GT>() == nullptr && e.as<GE>() == nullptr) return std::nullopt;
        const std::vector<Expr> sides = children(e);
        const auto *widened = sides[0].as<Cast>();
        const Expr index = widened != nullptr && widened->type == Int(64) ? widened->value : sides[0];
        const std::optional<int64_t> bound = as_const_int(sides[1]);
        if (!bound || std::abs(*bound) > INT32_MAX || index.type() != Int(32) || has_access(index)) return std::nullopt;
        const std::optional<int64_t> offset = as_const_int(simplify(index - variable(axis::column)));
        const int64_t edge = *bound - offset.value_or(0) + (e.as<LE>() != nullptr || e.as<GT>() != nullptr ? 1 : 0);
        if (!offset || edge % streams_.traits.vector_size != 0) return std::nullopt;
        return concat(is_below ? "< " : ">= ", edge);
    }

    PointwisePrinter vector_printer(const Pass &pass) {
        PointwisePrinter printer = row_printer();
        printer.define_varying(variable(u_), "chunk.u_at(v, i)");
        if (across_ || layout_.walk == abi::Walk::tiles) printer.define(variable(w_), "chunk.w_at(v)");
        const auto is_same_for_a_vector = [&](const Expr &e) {
            const int64_t step = column_divisor(e);
            return step > 0 && step % streams_.traits.vector_size == 0;
        };
        std::vector<Expr> values = pass.values;
        for (const RowOutput *output : pass.outputs) values.push_back(output->access);
        for (const Expr &value : values)
            for (const Expr &block : across_ ? std::vector<Expr>() : find_outermost(value, is_same_for_a_vector))
                printer.define(block, concat("(chunk.u_at(v, 0) / ", block.as<Div>()->b, ")"));
        for (const Expr &value : layout_.alignment == abi::Alignment::aligned ? values : std::vector<Expr>())
            for (const Expr &test :
                 find_outermost(value, [&](const Expr &e) { return test_of_whole_vectors(e).has_value(); }))
                printer.define(test, "(chunk.u_of(v) " + test_of_whole_vectors(test).value_or("") + ")");
        for (const Expr &access : lines_of(pass)) {
            if (held_.contains(access)) {
                printer.define_varying(access, held_.at(access) + ".get(v, i)");
            } else {
                printer.define_loader(access, load_call(access) + "v, ");
            }
        }
        return printer;
    }

    /// What follows from the row's totals alone is worked out once, ahead of the vectors. So is a Tuple's value.
    void hoist_row_values(const Pass &pass, PointwisePrinter &printer) const {
        Names per_vector = chain_.axes(), totals;
        for (const RowReduction &r : chain_.reductions)
            (r.span == Span::run ? per_vector : totals).insert(r.total.as<Variable>()->name);
        const auto is_of_row = [&](const Expr &e) {
            return uses(e, totals) && !uses(e, per_vector) && (!has_access(e) || chain_.tuple_values.contains(e));
        };
        // A load would otherwise be repeated after each vector's store.
        const auto is_loaded_for_row = [&](const Expr &e) {
            return chain_.reductions.empty() && has_access(e) && !uses(e, {axis::column}) &&
                   is_always_loaded(chain_, e);
        };
        for (const Expr &value : pass.values)
            for (const Expr &part : find_outermost(
                     value, [&](const Expr &e) { return held_.contains(e) || is_of_row(e) || is_loaded_for_row(e); }))
                if (!held_.contains(part)) printer.value(part);
    }

    void print_pass(int level) {
        const Pass pass = plan_pass(level);
        if (pass.values.empty()) return;
        code_.line();
        for (const RowReduction *r : pass.folds) {
            code_.line(is_tuple(*r) ? fold_name(*r) + "::Value" : type_name(r->total.type()), " ", total_of(*r),
                       across_ ? "[size];" : ";");
            code_.line(across_ ? "EACH (i, size) " : "", total_of(*r), across_ ? "[i]" : "", " = ", fold_name(*r),
                       "::identity();");
        }
        if (pass.is_optional()) {
            open_if_wanted(pass);
            print_walk(pass, level);
            code_.close();
        } else {
            print_walk(pass, level);
        }
        if (!stays_ && level < chain_.levels) code_.line("if (walker.ends_at(", level, ")) return;");
    }

    /// A block's threads meet at the end of a pass, so they take it or skip it together.
    void open_if_wanted(const Pass &pass) {
        const std::string wanted = code_.fresh("wanted");
        code_.line("bool ", wanted, " = false;");
        PointwisePrinter printer = row_printer();
        for (const RowReduction *r : pass.folds) {
            const std::string condition = printer.value(r->is_wanted);
            code_.line(across_ ? "EACH (i, size) " : "", wanted, " |= ", condition, ";");
        }
        code_.open("if (__syncthreads_or(", wanted, "))");
    }

    /// A thread with few vectors has room for the last pass's lines too, and then waits for memory only once.
    [[nodiscard]] Pass with_later_values(Pass pass, int level) const {
        if (layout_.walk == abi::Walk::held && layout_.vectors <= 2 && level == 0 && chain_.levels > 0)
            std::ranges::copy(plan_pass(chain_.levels).values, std::back_inserter(pass.values));
        return pass;
    }

    void print_walk(const Pass &pass, int level) {
        for (const RowReduction *r : pass.folds)
            if (is_tuple(*r)) code_.line(running_name(*r, across_), " ", running_of(*r), ";");
        if (stays_ && level == 0) code_.line("const Chunk chunk = walker.only_chunk();");
        if (!stays_)
            code_.open("if (walker.computes(", level, ")) walker.for_each_chunk([&](const Chunk &chunk)",
                       staged_ ? " INLINE_LAMBDA" : "");
        if (!pass.is_optional()) load_lines(with_later_values(pass, level)); // Its registers would cost every row.
        if (layout_.walk == abi::Walk::held && level == 0)
            code_.line("if (walker.prefetches_ahead()) prefetch(args, walker, walker.p.rows_ahead);");
        if (stays_ && level == 0) load_for_row_outputs();
        PointwisePrinter printer = vector_printer(pass);
        if (!across_) hoist_row_values(pass, printer);
        std::map<const RowOutput *, std::string> results;
        for (const RowOutput *output : pass.outputs)
            if (output->span == Span::element)
                results[output] = declare_vectors(output->value.type(), output->func.name());
        code_.open("EACH (v, vectors)");
        code_.line("if (!chunk.uses(v)) continue;");
        if (!across_) print_stepped_values(code_, printer, chain_, streams_.traits.vector_size, bundled(pass.values));
        print_vector(pass, printer, results);
        // Stores come last, so that no load waits behind one. Other kernels have no registers for that.
        if (layout_.alignment == abi::Alignment::aligned && layout_.vectors <= abi::most_interleaved_vectors) {
            code_.close();
            code_.open("EACH (v, vectors)");
        }
        for (const RowOutput *output : pass.outputs) {
            if (!results.contains(output)) continue;
            const std::string wanted = guard_of(*output);
            code_.line(wanted, "chunk.store(", line(output->access), ", v, ", results.at(output), ".vector[v]);");
            if (is_early(*output)) held_[output->value] = results.at(output);
        }
        code_.close();
        if (!stays_) {
            code_.close(");");
            held_.clear();
        }
        for (const RowReduction *r : pass.folds) {
            if (is_tuple(*r) && !across_) code_.line(total_of(*r), " = ", running_of(*r), ".total();");
            if (is_tuple(*r) && across_)
                code_.line("EACH (i, size) ", total_of(*r), "[i] = ", running_of(*r), ".total(i);");
            code_.line("walker.combine<", fold_name(*r), ">(", combined_, ", ", level, ", ", total_of(*r), ");");
            combined_ += r->words();
        }
    }

    void print_fold(const RowReduction &r, PointwisePrinter &printer) {
        if (const std::optional<Expr> key = across_ ? std::nullopt : packed_key(r)) {
            const std::string keys = code_.fresh("keys");
            code_.line("Vector<", type_name(key->type()), ", size> ", keys, ";");
            printer.pack(*key, keys);
            return code_.line("fold_packed(chunk, v, ", running_of(r), ", ", keys, ");");
        }
        std::string terms = printer.array(r.term);
        if (!is_tuple(r)) return code_.line("chunk.fold<", fold_name(r), ">(v, ", terms, ", ", total_of(r), ");");
        if (std::holds_alternative<Exponentials>(r.fold)) terms += ", " + printer.array(r.weight);
        const std::string mask = is_const_one(r.mask) ? "Unmasked()" : printer.array(r.mask);
        code_.line(across_ ? "fold_across" : "fold_along", "(chunk, v, ", running_of(r), ", ", mask, ", ", terms, ");");
    }

    void print_vector(const Pass &pass, PointwisePrinter &printer,
                      const std::map<const RowOutput *, std::string> &results) {
        const auto store = [&](const RowOutput &output) {
            printer.pack(output.value, results.at(&output) + ".vector[v]");
            if (is_early(output)) printer.define_varying(output.value, results.at(&output) + ".get(v, i)");
        };
        for (const RowOutput *output : pass.outputs)
            if (is_early(*output)) store(*output);
        for (const RowReduction *r : pass.runs) {
            const std::string terms = printer.array(r->term);
            code_.line("const auto ", total_of(*r), " = fold_run<", fold_name(*r), ", ", chain_.block_columns,
                       ">(chunk, v, ", terms, ");");
        }
        for (const RowReduction *r : pass.folds) print_fold(*r, printer);
        for (const RowOutput *output : pass.outputs) {
            if (output->span == Span::run) {
                print_scalar_store(*output, printer,
                                   concat("chunk.u_of(v) % ", chain_.block_columns, " == 0 && chunk.is_touched(v)"));
            } else if (!is_early(*output)) {
                store(*output);
            }
        }
    }

    [[nodiscard]] Expr is_inside(const RowOutput &output) const {
        const auto *access = output.access.as<Call>();
        Expr inside = const_true();
        for (int d = 0; d < std::ssize(access->args); d++) {
            const Expr fits =
                access->args[d] < simplify(algorithm_.min_of(output.func, d) + Algorithm::extent_of(output.func, d));
            inside = d == 0 ? fits : inside && fits;
        }
        return inside;
    }

    void print_scalar_store(const RowOutput &output, PointwisePrinter &printer, const std::string &writes) {
        const std::string value = printer.value(output.value), inside = printer.value(is_inside(output)),
                          place = printer.element(output.access.as<Call>());
        code_.line(across_ ? "EACH (i, size) " : "", "if (", writes, " && ", inside, ") ", place, " = ", value, ";");
    }

    /// Short rows have about as much to write as to read, so a strip's values go as one vector.
    void print_strip_output(const RowOutput &output) {
        code_.open("if (walker.leads_row() && ", row_printer().value(Algorithm::extent_of(output.func, 0) > 0), ")");
        PointwisePrinter printer = row_printer();
        const std::string values = declare_vectors(output.value.type(), output.func.name()) + ".vector[0]";
        printer.pack(output.value, values);
        const std::string inside = printer.array(is_inside(output));
        code_.line("walker.store(", line(output.access), ", ", values, ", ", inside, ");");
        code_.close();
    }

    void print_row_output(const RowOutput &output) {
        if (layout_.walk == abi::Walk::strips && output.value.type().bits() <= 32) return print_strip_output(output);
        code_.open("if (walker.leads_row())");
        PointwisePrinter printer = row_printer();
        for (const auto &[access, name] : of_row_) printer.define(access, name);
        print_scalar_store(output, printer, across_ ? "walker.has_row(i)" : "true");
        code_.close();
    }

    Algorithm &algorithm_;
    const RowChain &chain_;
    const RowStreams &streams_;
    const abi::RowLayout &layout_;
    Arguments &arguments_;
    const bool across_, stays_; // The second says that the row stays in registers between passes.
    const bool staged_;
    const std::string u_, w_;
    Code code_;
    ExprMap<std::string> held_, of_row_, staged_lines_;
    int combined_ = 0, most_words_ = 0;
    bool gathers_ = false;
};

/// A template of device/rows/, with its arguments.
struct DevicePart {
    std::string header, type;
};

template <class... Values>
DevicePart device_part(const char *header, const char *name, const Values &...values) {
    return {header, concat(name, "<", join(std::vector{concat(std::boolalpha, values)...}), ">")};
}

DevicePart chunk_part(const abi::RowTraits &traits, const abi::RowLayout &layout) {
    if (layout.walk == abi::Walk::strips)
        return device_part("strip_chunk", "StripChunk", traits.vector_size, layout.vectors);
    if (layout.walk == abi::Walk::staged) return device_part("staged_chunk", "StagedChunk", traits.vector_size);
    if (layout.walk == abi::Walk::transposed)
        return device_part("transposed_chunk", "TransposedChunk", traits.vector_size, layout.vectors);
    if (layout.alignment == abi::Alignment::any)
        return device_part("any_chunk", "AnyChunk", traits.vector_size, layout.vectors);
    if (layout.alignment == abi::Alignment::peeled)
        return device_part("peeled_chunk", "PeeledChunk", traits.vector_size, layout.vectors_with_ends());
    return device_part("aligned_chunk", "AlignedChunk", traits.vector_size, layout.vectors);
}

DevicePart walker_part(const abi::RowTraits &traits, const abi::RowLayout &layout, const RowChain &chain) {
    const size_t row_dims = chain.rows.size();
    int most_words = 1;
    for (const RowReduction &reduction : chain.reductions) most_words = std::max(most_words, reduction.words());
    if (layout.walk == abi::Walk::across)
        return device_part("across", "AcrossWalker", "Chunk", row_dims, traits.reductions, most_words);
    if (layout.walk == abi::Walk::strips)
        return device_part("strips", "StripWalker", "Chunk", row_dims, traits.reductions, most_words);
    if (layout.walk == abi::Walk::tiles)
        return device_part("tiles", "TileWalker", "Chunk", row_dims, traits.reductions, traits.block_columns,
                           traits.block_rows);
    if (layout.walk == abi::Walk::staged) return device_part("staged", "StagedWalker", "Chunk", row_dims);
    const bool held = layout.walk == abi::Walk::held;
    return device_part("along", "AlongWalker", "Chunk", row_dims, traits.reductions, held,
                       held && layout.most_blocks > 1);
}

} // namespace

RowAlgorithm print_row_algorithm(Algorithm &algorithm, const RowChain &chain, const RowStreams &streams,
                                 const abi::RowLayout &layout, Arguments &arguments) {
    return RowPrinter(algorithm, chain, streams, layout, arguments).print();
}

std::string row_source(const RowChain &chain, const abi::RowTraits &traits, const abi::KernelRecord &kernel,
                       bool saves_registers, const Arguments &arguments, const std::string &algorithm) {
    const DevicePart chunk = chunk_part(traits, kernel.rows), walker = walker_part(traits, kernel.rows, chain);
    Code code;
    code.line("#include \"rows/", chunk.header, ".cuh\"");
    for (const std::string &header : fold_headers(chain)) code.line("#include \"rows/", header, ".cuh\"");
    code.line("#include \"rows/", walker.header, ".cuh\"\n");
    code.line("using Chunk = ", chunk.type, ";");
    code.line("using Walker = ", walker.type, ";");
    code.line("constexpr bool saves_registers = ", saves_registers ? "true" : "false", ";\n");
    code.line(arguments.declaration());
    code.line(algorithm);
    const bool is_along = kernel.rows.walk == abi::Walk::held || kernel.rows.walk == abi::Walk::streamed;
    const bool is_transposed = kernel.rows.walk == abi::Walk::transposed;
    // One block of all their threads has the same registers, and allows any launch that fits.
    const int joined = is_along && kernel.rows.most_threads > kernel.threads ? kernel.blocks_per_sm : 1;
    const std::string body = print_static_launch(code, chain, traits, kernel.rows, arguments,
                                                 is_along || is_transposed ? "run_along<Walker, Algorithm>"
                                                                           : "run_group<Walker, Algorithm>");
    code.kernel(kernel.symbol, kernel.threads * joined, kernel.blocks_per_sm / joined, "RowParams", body.c_str());
    return code.text();
}

} // namespace sylvite::backend
