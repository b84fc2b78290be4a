#include "backend/routes/contraction/formulas.h"

#include "backend/printing/scalar.h"
#include "backend/routes/contraction/neighbours.h"

namespace sylvite::backend {
namespace {

constexpr const char *last_row = "(coord.end_m - 1)"; // Of a tile, where rows are grouped.

class AlgorithmPrinter {
public:
    AlgorithmPrinter(Algorithm &algorithm, const Contraction &c, const Epilogue &epilogue, Arguments &arguments)
        : algorithm_(algorithm), c_(c), epilogue_(epilogue), arguments_(arguments) {
        for (const ContractionOutput &output : c.outputs)
            if (output.cover == Cover::element && &output != c.main_output()) more_outputs_.push_back(&output);
    }

    std::string print(const Readers &readers) {
        code_.open("struct Algorithm");
        code_.line("using Args = Arguments;");
        code_.line("const Arguments &args;");
        code_.line("INLINE Algorithm(const Arguments &args) : args(args) {}");
        print_traits();
        print_operand("a", c_.a, c_.m, readers[0], "AReader");
        print_operand("b", c_.b, c_.n, readers[1], "BReader");
        print_groups();
        print_summed_part();
        print_broadcasts("m", epilogue_.m_broadcasts);
        print_broadcasts("n", epilogue_.n_broadcasts);
        print_neighbours();
        print_places();
        print_finish();
        print_maximum();
        print_rows();
        code_.close(";");
        return code_.text();
    }

private:
    /// Its place among the folds of rows.
    [[nodiscard]] ptrdiff_t slot_of(const ProductFold &fold) const {
        return std::ranges::count(c_.folds.data(), &fold, Cover::row, &ProductFold::cover);
    }

    [[nodiscard]] std::string fold_type(const ProductFold &fold) const {
        if (fold.peak) return concat("RescaledSum<", slot_of(c_.folds.at(*fold.peak)), ">");
        const std::array names = {"::Sum", "Maximum", "Minimum"};
        return concat(names.at(static_cast<size_t>(fold.fold)), "<", type_name(fold.total.type()), ">");
    }

    void print_traits() {
        const auto count = [](const auto &all) { return static_cast<int>(std::size(all)); };
        const auto loads = [](const auto &entry) { return has_access(entry.second.value); };
        const ContractionOutput *out = c_.main_output();
        int aux_bits = 0; // For each output.
        for (const AuxOperand &operand : epilogue_.aux_operands)
            aux_bits += operand.load.type().bits() / (operand.repeats ? 2 : 1);
        code_.line("using Sum = ", type_name(c_.sum_type), ";");
        code_.constants("int", {{"products", count(c_.b.parts)},
                                {"sums", count(c_.b.parts) + count(c_.neighbours)},
                                {"batch_dims", count(c_.batch)},
                                {"out_bytes", c_.out_bytes()},
                                {"granule", c_.column_granule()}});
        code_.constants(
            "int",
            {{"row_folds", c_.row_folds()}, {"block_columns", c_.block_columns}, {"fold_columns", c_.fold_columns()}});
        code_.constants("int", {{"m_broadcasts", count(epilogue_.m_broadcasts)},
                                {"n_broadcasts", count(epilogue_.n_broadcasts)},
                                {"aux_operands", count(epilogue_.aux_operands)},
                                {"aux_bits", aux_bits},
                                {"more_outputs", count(more_outputs_)}});
        code_.flags({{"has_maximum", c_.maximum.has_value()},
                     {"is_light", epilogue_.is_light},
                     {"is_brief", epilogue_.is_brief},
                     {"neighbours_keep_runs", std::ranges::all_of(c_.neighbours, keeps_runs)}});
        code_.flags({{"has_output", out != nullptr},
                     {"writes_more", out == nullptr || c_.outputs.size() > 1},
                     {"is_nested", out != nullptr && has_nested_output(c_)},
                     {"scatters", out != nullptr && is_scattered(c_, out->access)}});
        code_.flags({{"sums_whole_k", c_.summed.is_whole()}, {"bounds_k", c_.summed.bounds_k()}});
        code_.flags({{"computes_a", !c_.a.is_matrix},
                     {"computes_b", !c_.b.is_matrix},
                     {"is_grouped", c_.is_grouped()},
                     {"loads_indices", c_.is_ragged() || std::ranges::any_of(c_.a.indices, loads) ||
                                           std::ranges::any_of(c_.b.indices, loads)}});
    }

    /// For a function of `size` outputs at once, or of one if `m` and `n` are no arrays.
    PointwisePrinter printer_at(const std::string &m, const std::string &n, const std::string &batch, bool varies) {
        PointwisePrinter printer(algorithm_, arguments_, code_, "size",
                                 has_nested_output(c_) || c_.outputs.size() > 1 ? Int(64) : Int(32));
        c_.m.define(printer, arguments_, m, varies);
        c_.n.define(printer, arguments_, n, varies);
        c_.define_batch(printer, arguments_, batch);
        if (!is_const(c_.is_whole)) printer.define(variable(axis::is_whole, Bool()), is_whole());
        return printer;
    }
    /// For what a tile's rows have in common.
    PointwisePrinter tile_printer() { return printer_at(last_row, "0", "coord.batch", false); }
    std::string is_whole() { return arguments_.scalar("is_whole", c_.is_whole); }

    template <class... Head>
    void open_function(const Head &...head) {
        code_.line();
        code_.open(head...);
    }

    void print_operand(const char *name, const Operand &operand, const AxisList &rows,
                       const std::optional<Reader> &reader, const char *type) {
        open_function("INLINE Batch ", name, "_batch(const TileCoord &coord) const");
        code_.line("Batch own = coord.batch;");
        for (const auto &[d, index] : operand.indices)
            code_.line("own.at[", d, "] = ", tile_printer().value(index.value), ";");
        code_.line("return own;");
        code_.close();

        open_function("template <int size> INLINE void ", name, "_scales(const int *part, const int *",
                      &rows == &c_.m ? "m" : "n", ", const int *k_block, const Batch &batch, float (&to)[size]) const");
        PointwisePrinter printer = printer_at("m[i]", "n[i]", "batch", true);
        printer.define_varying(variable(axis::k_block), "k_block[i]");
        std::string value = "1.0f";
        for (size_t part = 0; part < operand.scales.size(); part++)
            value = part == 0 ? printer.value(operand.scales[0])
                              : concat("part[i] == ", part, " ? ", printer.value(operand.scales[part]), " : ", value);
        code_.line("EACH (i, size) to[i] = ", value, ";");
        code_.close();

        if (reader) {
            print_reader(algorithm_, c_, rows, *reader, type, arguments_, code_);
        } else {
            code_.line("struct ", type, ";");
        }
    }

    void print_groups() {
        for (const auto &[d, index] : c_.b.indices) {
            if (!uses(index.value, c_.m.names())) continue;
            open_function("INLINE int group_of(int m) const");
            // Each operand is worked out either way, so that no load waits in a branch.
            PointwisePrinter printer = printer_at("m", "0", "Batch{}", false);
            printer.expect(bundled({index.value, c_.summed.of_row}));
            const std::string group = printer.value(index.value), is_summed = printer.value(c_.summed.of_row);
            code_.line("return ", is_summed, " ? ", group, " : -1;");
            code_.close();
        }
    }

    void print_summed_part() {
        const SummedPart &part = c_.summed;
        if (part.is_whole()) return;
        open_function("INLINE bool is_summed(const TileCoord &coord) const");
        code_.line("return ", tile_printer().value(part.of_batch && part.of_row), ";");
        code_.close();
        if (!part.bounds_k()) return;
        open_function("INLINE KSpan span_of(const TileCoord &coord) const");
        PointwisePrinter printer = tile_printer();
        const std::string begin = printer.value(part.begin), end = printer.value(part.end);
        code_.line("return {", begin, ", ", end, "};");
        code_.close();
    }

    void print_broadcasts(const std::string &along, const std::vector<Expr> &broadcasts) {
        open_function("template <int size, class Store> INLINE void compute_", along, "_broadcasts(const int (&", along,
                      ")[size], const TileCoord &coord, Store store) const");
        PointwisePrinter printer = printer_at("m[i]", "n[i]", "coord.batch", true);
        if (along == "n") c_.m.define(printer, arguments_, last_row, false);
        std::vector<std::string> values;
        values.reserve(broadcasts.size());
        for (const Expr &broadcast : broadcasts) values.push_back(printer.value(broadcast));
        for (size_t i = 0; i < broadcasts.size(); i++)
            code_.line("EACH (i, size) store(", i, ", i, to_word(", values[i], "));");
        code_.close();
    }

    void print_neighbours() {
        std::string product = "sum";
        open_function("static INLINE int column_of(int sum, int column)");
        for (size_t i = 0; i < c_.neighbours.size(); i++) {
            PointwisePrinter printer(algorithm_, arguments_, code_, "1");
            printer.define(variable(axis::n), "column");
            const std::string is_it = concat("sum == ", c_.products() + i),
                              column = printer.value(c_.neighbours[i].column);
            code_.line("if (", is_it, ") return ", column, ";");
            product = concat(is_it, " ? ", c_.neighbours[i].product, " : ", product);
        }
        code_.line("return column;");
        code_.close();
        code_.line("static INLINE int product_of(int sum) { return ", product, "; }");
    }

    void print_place(const std::string &name, const Expr &access) {
        open_function("INLINE auto *", name, "(const Batch &batch, int m, int n) const");
        code_.line("return &", printer_at("m", "n", "batch", false).element(access.as<Call>()), ";");
        code_.close();
    }

    std::string mapped(const std::string &place, const Expr &access, const Expr &has_runs, const std::string &batch) {
        return concat("mapped<", type_name(access.type()), ">([&](int m, int n) { return ", place, "(", batch,
                      ", m, n); }, ",
                      is_const_zero(has_runs) ? "false" : arguments_.scalar(place + "_has_runs", has_runs), ")");
    }

    std::string aux_operand(size_t index, const std::string &batch) {
        const AuxOperand &operand = epilogue_.aux_operands[index];
        if (!operand.matrix) return mapped(concat("aux_", index, "_at"), operand.load, operand.has_runs, batch);
        const std::string name = concat(identifier(operand.load.as<Call>()->name), "_aux_", index);
        const auto stride = [&](const std::string &along) {
            return arguments_.scalar(name + "_stride_" + along.substr(along.find('.') + 1),
                                     operand.matrix->strides.at(along));
        };
        std::string data = arguments_.pointer(name, operand.load.type(), operand.matrix->address);
        for (size_t d = 0; d < c_.batch.size(); d++)
            data += concat(" + ", batch, ".at[", d, "] * ", stride(axis::batch(d)));
        return concat("AuxOperand<", type_name(operand.load.type()), ">{", data, ", ", stride(axis::m), ", ",
                      stride(axis::n), "}");
    }

    Expr has_runs(const ContractionOutput &output) {
        return c_.is_whole && output.takes_whole_runs && lies_in_vectors(algorithm_, output.access, c_.n, 8);
    }

    /// Where the outputs and the auxiliary operands lie.
    void print_places() {
        if (c_.main_output() != nullptr && has_nested_output(c_)) print_place("output_at", c_.main_output()->access);
        Expr all_have_runs = c_.is_whole;
        for (size_t i = 0; i < more_outputs_.size(); i++) {
            print_place(concat("output_", i, "_at"), more_outputs_[i]->access);
            all_have_runs = all_have_runs && has_runs(*more_outputs_[i]);
        }
        code_.line("INLINE bool more_outputs_have_runs() const { return ",
                   is_const(all_have_runs) ? "true" : arguments_.scalar("more_outputs_have_runs", all_have_runs),
                   "; }");
        for (size_t i = 0; i < epilogue_.aux_operands.size(); i++)
            if (!epilogue_.aux_operands[i].matrix)
                print_place(concat("aux_", i, "_at"), epilogue_.aux_operands[i].load);
        open_function("template <class Visit> INLINE void for_each_aux_operand(const Batch &batch, Visit visit) const");
        for (size_t i = 0; i < epilogue_.aux_operands.size(); i++)
            if (const AuxOperand &operand = epilogue_.aux_operands[i];
                operand.matrix || !is_const_zero(operand.has_runs))
                code_.line("visit(", aux_operand(i, "batch"), ");");
        code_.close();
    }

    std::string aux_loader(size_t index) {
        const AuxOperand &operand = epilogue_.aux_operands[index];
        const std::string load =
            operand.repeats ? concat("template load_for_pairs<", std::boolalpha, !is_const_zero(operand.has_runs), ">")
                            : "load";
        return concat("subtile.aux_operand(", index, ", [&](auto &to) INLINE_LAMBDA { subtile.", load, "(",
                      aux_operand(index, "subtile.coord.batch"), ", to); }, ");
    }

    /// Opens a function of one subtile of outputs.
    PointwisePrinter open_subtile_function(const char *name, const char *result) {
        open_function("template <class Subtile> INLINE void ", name, "(const Subtile &subtile, ", result, ") const");
        code_.line("[[maybe_unused]] constexpr int size = Subtile::size;");
        PointwisePrinter printer = printer_at("subtile.m(i)", "subtile.n(i)", "subtile.coord.batch", true);
        if (!is_const(c_.is_whole))
            printer.define(variable(axis::is_whole, Bool()), "(Subtile::is_usual || " + is_whole() + ")");
        for (size_t i = 0; i < c_.products() + c_.neighbours.size(); i++) {
            const std::string sum = concat("subtile.accumulator[", i, "][i]");
            printer.define_varying(c_.sum(i), c_.sum_type.is_float() ? sum : "reinterpret<Sum>(" + sum + ")");
        }
        for (const auto &[along, broadcasts] :
             {std::pair("m", &epilogue_.m_broadcasts), std::pair("n", &epilogue_.n_broadcasts)})
            for (size_t i = 0; i < broadcasts->size(); i++)
                printer.define_varying((*broadcasts)[i], concat("subtile.template ", along, "_broadcast<",
                                                                type_name((*broadcasts)[i].type()), ">(", i, ", i)"));
        for (size_t i = 0; i < epilogue_.aux_operands.size(); i++)
            printer.define_loader(epilogue_.aux_operands[i].load, aux_loader(i));
        return printer;
    }

    /// Whether `e` is worked out from the totals of blocks, and from nothing that differs within one.
    [[nodiscard]] bool is_per_block(const Expr &e) const {
        Names totals, varying = c_.n.names();
        for (const ProductFold &fold : c_.folds) totals.insert(fold.total.as<Variable>()->name);
        for (size_t i = 0; i < c_.products() + c_.neighbours.size(); i++) varying.insert(axis::sum(i));
        return uses(e, totals) && !uses(e, varying) && !has_access(e);
    }

    /// `e`, with a product in the place of each quotient by a value of a block. `divisors` gains their variables.
    Expr with_block_inverses(const Expr &e, std::vector<std::pair<Expr, Expr>> &divisors) {
        const auto divides_by_block = [&](const Expr &node) {
            const auto *quotient = node.as<Div>();
            return quotient != nullptr && node.type() == Float(32) && is_per_block(quotient->b) && !is_per_block(node);
        };
        ExprMap<Expr> products;
        for (const Expr &quotient : find_outermost(e, divides_by_block)) {
            const Expr inverse = variable(concat("contraction.inverse_", divisors.size()), Float(32));
            divisors.emplace_back(inverse, quotient.as<Div>()->b);
            products[quotient] = Mul::make(quotient.as<Div>()->a, inverse);
        }
        return algorithm_.replace(e, products);
    }

    void print_finish() {
        PointwisePrinter printer = open_subtile_function("finish", "typename Subtile::Results &out");
        std::vector<Expr> values;
        for (const ProductFold &fold : c_.folds) {
            values.push_back(fold.term);
            printer.define_varying(fold.total, "");
        }
        std::vector<std::pair<Expr, Expr>> divisors;
        std::map<const ContractionOutput *, Expr> value_of;
        for (const ContractionOutput &output : c_.outputs)
            if (output.cover != Cover::row)
                values.push_back(value_of[&output] = with_block_inverses(output.value, divisors));
        for (const auto &[inverse, divisor] : divisors) {
            values.push_back(divisor);
            printer.define_varying(inverse, "");
        }
        if (values.size() > 1) printer.expect(bundled(values));

        for (const ProductFold &fold : c_.folds)
            if (!fold.only_column.defined()) print_fold(fold, printer);
        for (const auto &[inverse, divisor] : divisors) {
            const std::string inverses = printer.array(divisor);
            code_.line("subtile.template invert_blocks<", c_.block_columns, ">(", inverses, ");");
            printer.define_varying(inverse, inverses + "[i]");
        }
        for (const ContractionOutput &output : c_.outputs)
            if (output.cover == Cover::block) print_block_output(output, printer);
        for (size_t i = 0; i < more_outputs_.size(); i++) {
            const ContractionOutput &output = *more_outputs_[i];
            const std::string packed = code_.fresh("packed");
            code_.line("Packed<", output.value.type().bytes(), ", size> ", packed, ";");
            printer.pack(value_of.at(&output), packed);
            const std::string wanted = printer.array(output.inside);
            code_.line("subtile.template store<", std::boolalpha, output.is_scatter, ">(",
                       mapped(concat("output_", i, "_at"), output.access, has_runs(output), "subtile.coord.batch"),
                       ", ", packed, ", ", wanted, ");");
        }
        if (c_.main_output() != nullptr) printer.pack(value_of.at(c_.main_output()), "out");
        for (const ProductFold &fold : c_.folds)
            if (fold.only_column.defined()) print_fold_of_one_column(fold, printer);
        code_.close();
    }

    void print_fold(const ProductFold &fold, PointwisePrinter &printer) {
        const std::string terms = printer.array(fold.term);
        if (fold.cover == Cover::row) {
            code_.line("subtile.template fold_rows<", fold_type(fold), ">(", slot_of(fold), ", ", terms, ");");
        } else {
            code_.line("subtile.template fold_blocks<", fold_type(fold), ", ", c_.block_columns, ">(", terms, ");");
        }
        printer.define_varying(fold.total, terms + "[i]");
    }

    /// Few subtiles hold that column. The printer is a copy, since what it declares ends with the branch.
    void print_fold_of_one_column(const ProductFold &fold, PointwisePrinter printer) {
        code_.open();
        const std::string columns = printer.array(fold.only_column);
        code_.open("if (subtile.template needs_fold<", fold_type(fold), ">(", slot_of(fold), ", ", columns, "))");
        print_fold(fold, printer);
        code_.close();
        code_.close();
    }

    void print_block_output(const ContractionOutput &output, PointwisePrinter &printer) {
        const std::string value = printer.value(output.value), place = printer.element(output.access.as<Call>());
        const std::string inside =
            printer.value(is_const(c_.is_whole) ? const_true() : variable(axis::is_whole, Bool()) || output.inside);
        code_.line("EACH (i, size) if (subtile.template starts_block<", c_.block_columns, ">(i) && ", inside, ") ",
                   place, " = ", value, ";");
    }

    void print_maximum() {
        PointwisePrinter printer = open_subtile_function("fold_maximum", "float &largest");
        if (c_.maximum) {
            const std::string term = printer.value(c_.maximum->term);
            code_.line("EACH (i, size) if (subtile.inside(i)) largest = maximum(largest, ", term, ");");
        }
        code_.close();
    }

    /// The outputs that have a value for each row.
    void print_rows() {
        open_function("template <class Visit> static INLINE void for_each_row_fold(Visit visit)");
        for (const ProductFold &fold : c_.folds)
            if (fold.cover == Cover::row) code_.line("visit(", slot_of(fold), ", ", fold_type(fold), "{});");
        code_.close();
        if (c_.row_folds() == 0) return;
        open_function("template <class Totals> INLINE void finish_row(const Batch &batch, int m, Totals totals) const");
        for (const ContractionOutput &output : c_.outputs) {
            if (output.cover != Cover::row) continue;
            PointwisePrinter printer = printer_at("m", "0", "batch", false);
            for (const ProductFold &fold : c_.folds)
                if (fold.cover == Cover::row)
                    printer.define(fold.total,
                                   concat("totals.template of<", fold_type(fold), ">(", slot_of(fold), ")"));
            code_.open("if (", printer.value(output.inside), ")");
            const std::string value = printer.value(output.value), place = printer.element(output.access.as<Call>());
            code_.line(place, " = ", value, ";");
            code_.close();
        }
        code_.close();
    }

    Algorithm &algorithm_;
    const Contraction &c_;
    const Epilogue &epilogue_;
    Arguments &arguments_;
    std::vector<const ContractionOutput *> more_outputs_;
    Code code_;
};

} // namespace

std::string print_algorithm(Algorithm &algorithm, const Contraction &contraction, const Epilogue &epilogue,
                            const Readers &readers, Arguments &arguments) {
    return AlgorithmPrinter(algorithm, contraction, epilogue, arguments).print(readers);
}

} // namespace sylvite::backend
