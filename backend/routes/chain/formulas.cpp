#include "backend/routes/chain/formulas.h"

#include "backend/algorithm/buffers.h"
#include "backend/algorithm/builtins.h"
#include "backend/printing/pointwise.h"
#include "backend/printing/scalar.h"
#include "backend/routes/chain/divisions.h"
#include "backend/routes/chain/operands.h"

#include <numbers>

namespace sylvite::backend {
namespace {

/// An exponent is `unscaled * scale` at launches where `holds`.
struct ScaledExponent {
    Expr holds, unscaled, scale;
};

/// Of the arms that the host chooses among, the one with least to compute.
std::optional<ScaledExponent> find_scale(const Expr &e) {
    if (const auto *choice = e.as<Select>(); choice != nullptr && is_launch_constant(choice->condition)) {
        std::optional<ScaledExponent> a = find_scale(choice->true_value), b = find_scale(choice->false_value);
        if (a) a->holds = a->holds && choice->condition;
        if (b) b->holds = b->holds && !choice->condition;
        return b && (!a || b->unscaled.as<Variable>() != nullptr) ? b : a;
    }
    const auto *product = e.as<Mul>();
    const auto *quotient = e.as<Div>();
    Expr rest, scale;
    if (product != nullptr && is_launch_constant(product->a)) std::tie(rest, scale) = std::pair(product->b, product->a);
    if (product != nullptr && is_launch_constant(product->b)) std::tie(rest, scale) = std::pair(product->a, product->b);
    if (quotient != nullptr && is_launch_constant(quotient->b))
        std::tie(rest, scale) = std::pair(quotient->a, 1.0F / quotient->b);
    if (!rest.defined()) return std::nullopt;
    ScaledExponent scaled = find_scale(rest).value_or(ScaledExponent{const_true(), rest, 1.0F});
    scaled.scale *= scale;
    return scaled;
}

bool is_bare_exponential(const Expr &term) {
    const auto *cast = term.as<Cast>();
    return cast != nullptr ? is_bare_exponential(cast->value) : graph_equal(term, streamed::exponential);
}

class ChainPrinter {
public:
    ChainPrinter(Algorithm &algorithm, const Chain &chain, const ChainMask &mask, Arguments &arguments)
        : algorithm_(algorithm), chain_(chain), mask_(mask), arguments_(arguments), early_(early_indices(chain)) {}

    std::string print() {
        code_.open("struct Algorithm");
        code_.line("const Arguments &args;");
        code_.line("INLINE Algorithm(const Arguments &args) : args(args) {}");
        leave_divisions_to_host();
        print_constants();
        print_early_indices();
        print_reader("Queries", chain_.query, chain_.size, std::nullopt);
        print_reader("Keys", chain_.key, chain_.size, key_tensor(chain_, chain_.key, chain_.size));
        print_reader("Values", chain_.value, chain_.value_size, key_tensor(chain_, chain_.value, chain_.value_size));
        print_mask();
        print_exponents();
        print_terms();
        print_outputs();
        code_.close(";");
        return code_.text();
    }

private:
    template <class... Head>
    void open_function(const Head &...head) {
        code_.line();
        code_.open(head...);
    }

    PointwisePrinter printer_at(const std::string &row, const std::string &size = "size") {
        PointwisePrinter printer(algorithm_, arguments_, code_, size, Int(64));
        for (size_t d = 0; d < chain_.rows.size(); d++)
            printer.define(variable(chain_axis::row(d)), concat(row, ".at[", d, "]"));
        for (const auto &[quotient, text] : known_to_host_) printer.define(quotient, text);
        return printer;
    }

    /// Divisions are slow, so the host does those that it can.
    void leave_divisions_to_host() {
        const auto is_host_division = [](const Expr &e) {
            return (e.as<Div>() != nullptr || e.as<Mod>() != nullptr) && is_launch_constant(e);
        };
        Chain copy = chain_;
        for (const Expr *formula : copy.formulas())
            for (const Expr &e : find_outermost(*formula, is_host_division))
                known_to_host_[e] = arguments_.scalar("quotient", e);
    }

    /// For a formula that is worked out for each key.
    Expr with_little_to_compute(PointwisePrinter &printer, const Expr &e) {
        const auto is_for_host = [](const Expr &part) {
            return part.type().is_int_or_uint() && !part.type().is_bool() && !children(part).empty() &&
                   is_launch_constant(part);
        };
        Expr multiplied = with_divisions_multiplied(algorithm_, e);
        for (const Expr &part : find_outermost(multiplied, is_for_host))
            printer.define(part, arguments_.scalar("constant", part));
        return multiplied;
    }

    /// For one row of a step's scores.
    std::string value_along_keys(PointwisePrinter &printer, const Expr &formula) {
        const Expr e = with_little_to_compute(printer, formula);
        ExprMap<Expr> loaded;
        for (const Expr &read : find_outermost(e, as_access)) {
            const std::optional<Line> line = as_line(read, chain_axis::key);
            // A loaded coordinate would be read outside the branch that needs it.
            if (!line || std::ranges::any_of(read.as<Call>()->args, has_access)) continue;
            loaded[read] = Call::make(read.type(), concat("chain_load_", loads_++), {}, Call::PureExtern);
            printer.define_loader(loaded[read], concat("load_along_keys(&", printer.element(line->first.as<Call>()),
                                                       ", ", arguments_.scalar("key_stride", line->stride), ", ",
                                                       arguments_.scalar("keys", chain_.keys), ", key, "));
        }
        return printer.value(within_keys(algorithm_.replace(e, loaded)));
    }

    /// A tile overhangs the last key or column, but its loads must not.
    Expr loading_within(const Expr &e, const std::string &axis, const Expr &extent) {
        ExprMap<Expr> clamped;
        for (const Expr &access : find_outermost(e, as_access))
            clamped[access] = algorithm_.bind(access, {{axis, min(variable(axis), extent - 1)}});
        return algorithm_.replace(e, clamped);
    }
    Expr within_keys(const Expr &e) { return loading_within(e, chain_axis::key, chain_.keys); }

    [[nodiscard]] std::vector<ChainFold> folds_and_weight() const {
        std::vector<ChainFold> all = chain_.folds;
        all.push_back({Fold::sum, chain_.weight});
        return all;
    }

    [[nodiscard]] bool is_peak(const ChainFold &fold) const {
        return fold.fold == Fold::maximum && chain_.exponent.defined() && graph_equal(fold.term, chain_.exponent);
    }

    void print_constants() {
        std::vector<std::string> kinds, needs_mask;
        for (const ChainFold &fold : folds_and_weight()) {
            const bool is_corrected = uses(fold.term, {streamed::exponential.as<Variable>()->name});
            const std::array names = {is_corrected ? "corrected_sum" : "sum", is_peak(fold) ? "peak" : "maximum",
                                      "minimum"};
            kinds.push_back(concat("FoldKind::", names.at(static_cast<size_t>(fold.fold))));
            needs_mask.emplace_back(is_peak(fold) || is_bare_exponential(fold.term) ? "false" : "true");
        }
        const auto dims_of = [&](const Expr &e) {
            int bits = 0;
            for (size_t d = 0; d < chain_.rows.size(); d++)
                bits |= e.defined() && uses(e, {chain_axis::row(d)}) ? 1 << d : 0;
            return bits;
        };
        const int mask_dims = dims_of(mask_.pointwise);
        int step_dims = mask_dims | dims_of(chain_.exponent);
        for (const ChainFold &fold : folds_and_weight()) step_dims |= dims_of(fold.term);
        code_.line("using Key = ", type_name(chain_.key.type()), ";");
        code_.line("using Value = ", type_name(chain_.value.type()), ";");
        code_.constants("int", {{"dims", static_cast<int>(chain_.rows.size())},
                                {"mask_dims", mask_dims},
                                {"step_dims", step_dims},
                                {"folds", static_cast<int>(chain_.folds.size())},
                                {"terms", chain_.terms}});
        code_.flags({{"has_exponent", chain_.exponent.defined()},
                     {"may_group", chain_.group.defined()},
                     {"loads_bounds", has_access(mask_.begin + mask_.end)},
                     {"has_pointwise_mask", !is_const_one(mask_.pointwise)}});
        code_.line("// The weight comes after the folds.");
        code_.line("static constexpr FoldKind kind(int fold) { constexpr FoldKind all[] = {", join(kinds),
                   "}; return all[fold]; }");
        code_.line("static constexpr bool needs_mask(int fold) { constexpr bool all[] = {", join(needs_mask),
                   "}; return all[fold]; }");
    }

    /// `e`, in terms of the early indices that `printer` is told of: the row's, and perhaps the key's.
    Expr with_early_indices(PointwisePrinter &printer, Expr e, bool has_key_indices) {
        const auto take = [&](const std::vector<Expr> &indices, const char *name) {
            ExprMap<Expr> named;
            for (size_t i = 0; i < indices.size(); i++) {
                named[indices[i]] = variable(concat("chain.", name, i));
                printer.define(named[indices[i]], concat(name, ".index[", i, "]"));
            }
            e = algorithm_.replace(e, named);
        };
        if (has_key_indices) take(early_.of_key, "of_key");
        take(early_.of_row, "of_row");
        return e;
    }

    void print_early_indices() {
        const auto print = [&](const char *type, const char *head, const std::vector<Expr> &indices, bool are_of_key) {
            code_.line("struct ", type, " { int index[", std::max<size_t>(indices.size(), 1), "]; };");
            code_.open("INLINE ", type, " ", head, " const");
            PointwisePrinter printer = printer_at("row");
            printer.define(variable(chain_axis::key), "key");
            std::vector<std::string> values;
            for (const Expr &e : indices)
                values.push_back(printer.value(
                    with_little_to_compute(printer, are_of_key ? with_early_indices(printer, e, false) : e)));
            code_.line("return {{", join(values), "}};");
            code_.close();
        };
        print("RowIndices", "row_indices(const Row &row)", early_.of_row, false);
        print("KeyIndices", "key_indices(const Row &row, int key, const RowIndices &of_row)", early_.of_key, true);
    }

    void print_reader(const char *name, const Expr &operand, const Expr &size,
                      const std::optional<OperandTensor> &tensor) {
        const std::optional<Line> source = source_of_operand(operand);
        const std::string stored = type_name(source ? source->access.type() : UInt(8));
        const char *place = "(const Arguments &args, const Row &row, int key";
        const auto narrowing = as_narrowing(operand);
        const auto format = narrowing ? decoded_format(narrowing->first) : std::nullopt;
        const bool widens = source && format && graph_equal(narrowing->first.as<Call>()->args[0], source->access);
        open_function("struct ", name);
        code_.line("using Stored = ", stored, ";");
        code_.flags({{"has_source", source.has_value()},
                     {"is_copy", source && graph_equal(source->access, operand)},
                     {"widens", widens}});
        code_.constants("int", {{"map_rank", tensor ? 2 + static_cast<int>(tensor->outer_coordinates.size()) : 0}});
        code_.line("static INLINE i64 stride(const Arguments &args) { return ",
                   source ? arguments_.scalar(concat(name, "_stride"), source->stride) : "0", "; }");
        const auto printer_at_key = [&] {
            PointwisePrinter printer = printer_at("row", "8");
            printer.define(variable(chain_axis::key), "key");
            return printer;
        };
        code_.open("static INLINE const Stored *address", place,
                   ", const RowIndices &of_row, const KeyIndices &of_key)");
        PointwisePrinter of_key = printer_at_key();
        Expr first = source ? source->first : Expr();
        if (source && &operand != &chain_.query) first = with_early_indices(of_key, first, true);
        if (source) first = with_little_to_compute(of_key, first);
        code_.line("return ", source ? "&" + of_key.element(first.as<Call>()) : "nullptr", ";");
        code_.close();

        code_.open("static INLINE void decode", place,
                   ", int first, const Packed<sizeof(Stored), 8> &from, Packed<2, 8> &to)");
        if (widens) {
            code_.line("EACH (i, 4) to.word[i] = widen_pair<", narrowing->second, ", ", *format,
                       ">(half_of(from.word[i / 2], i % 2));");
        } else {
            const Expr loaded = variable("chain.loaded", source ? source->access.type() : UInt(8));
            PointwisePrinter printer = printer_at_key();
            printer.define_varying(variable(chain_axis::depth), "(first + i)");
            printer.define_varying(loaded, concat("from.get<", stored, ">(i)"));
            printer.pack(loading_within(source ? algorithm_.replace(operand, {{source->access, loaded}}) : operand,
                                        chain_axis::depth, size),
                         "to");
        }
        code_.close();

        code_.open("static INLINE void outer_coordinates(const Arguments &args, const Row &row, int *to)");
        PointwisePrinter printer = printer_at("row");
        for (size_t d = 0; tensor && d < tensor->outer_coordinates.size(); d++)
            code_.line("to[", d, "] = ", printer.value(with_little_to_compute(printer, tensor->outer_coordinates[d])),
                       ";");
        code_.close();
        code_.close(";");
    }

    void print_mask() {
        open_function("INLINE KeyRange visible(const Row &row) const");
        PointwisePrinter bounds = printer_at("row");
        bounds.expect(mask_.end);
        const std::string begin = bounds.value(mask_.begin);
        code_.line("return {", begin, ", ", bounds.value(mask_.end), "};");
        code_.close();

        open_function(
            "template <int size> INLINE void allows(const Row &row, const int (&key)[size], bool (&to)[size]) const");
        PointwisePrinter printer = printer_at("row");
        printer.define_varying(variable(chain_axis::key), "key[i]");
        code_.line("EACH (i, size) to[i] = ",
                   printer.value(with_little_to_compute(printer, within_keys(mask_.pointwise))), ";");
        code_.close();

        if (!chain_.group.defined()) return;
        open_function("INLINE int group_of(int coordinate) const");
        code_.line("const Row row = {coordinate, coordinate, coordinate, coordinate};");
        code_.line("return ", printer_at("row").value(chain_.group), ";");
        code_.close();
    }

    /// A positive scale is left for the FMA before the exponential, since the maximum does not need it.
    void print_exponents() {
        // In powers of two. A weight that raises the base is 1, which rounds exactly, and one that dominates its row
        // must do so. FP16 has room for the lag over an exponential, but perhaps not over a multiple of one.
        const float allowed_lag = chain_.value.type() == Float(16) && !is_bare_exponential(chain_.weight) ? 0 : 4;
        const Expr exponent = chain_.exponent.defined() ? chain_.exponent : make_zero(Float(32));
        ScaledExponent scaled = find_scale(exponent).value_or(ScaledExponent{const_false(), exponent, 1.0F});
        scaled.holds = simplify(scaled.holds && scaled.scale > 0x1p-60F && scaled.scale < 0x1p60F);
        const Expr scale = select(scaled.holds, scaled.scale, 1.0F), log2_scale = scale * std::numbers::log2e_v<float>;
        code_.line();
        for (const auto &[name, value] : {std::pair("exponent_scale", scale),
                                          {"log2_scale", log2_scale},
                                          {"allowed_lag", allowed_lag / log2_scale}})
            code_.line("INLINE float ", name, "() const { return ", arguments_.scalar(name, value), "; }");

        const bool has_choice = !is_const(scaled.holds);
        code_.line("INLINE bool takes_usual_exponents() const { return ",
                   has_choice ? arguments_.scalar("scales_late", scaled.holds) : "true", "; }");
        print_exponents_as("usual_exponents", is_const_zero(scaled.holds) ? exponent : scaled.unscaled);
        print_exponents_as("other_exponents", has_choice ? exponent : make_zero(Float(32)));
    }

    void print_exponents_as(const char *name, const Expr &e) {
        open_function("template <int size> INLINE void ", name,
                      "(const Row (&rows)[2], const int (&key)[size], "
                      "const float (&score)[2][size], float (&to)[2][size]) const");
        code_.open("EACH (r, 2)");
        PointwisePrinter printer = printer_at("rows[r]");
        printer.define_varying(variable(chain_axis::key), "key[i]");
        printer.define_varying(chain_axis::score, "score[r][i]");
        code_.line("EACH (i, size) to[r][i] = ", value_along_keys(printer, e), ";");
        code_.close();
        code_.close();
    }

    void print_terms() {
        open_function("template <int size> INLINE void terms_of(const Row &row, const int (&key)[size], const float "
                      "(&score)[size], const float (&exponential)[size], float (&to)[folds + 1][size]) const");
        PointwisePrinter printer = printer_at("row");
        printer.define_varying(variable(chain_axis::key), "key[i]");
        printer.define_varying(chain_axis::score, "score[i]");
        printer.define_varying(streamed::exponential, "exponential[i]");
        const std::vector<ChainFold> all = folds_and_weight();
        for (size_t fold = 0; fold < all.size(); fold++)
            if (!is_peak(all[fold]))
                code_.line("EACH (i, size) to[", fold, "][i] = ", value_along_keys(printer, all[fold].term), ";");
        code_.close();
    }

    PointwisePrinter epilogue_printer() {
        PointwisePrinter printer = printer_at("row");
        printer.define(streamed::peak, "totals.base");
        for (size_t fold = 0; fold < chain_.folds.size(); fold++)
            printer.define(chain_axis::total(fold), concat("totals.of_fold[", fold, "]"));
        return printer;
    }

    void print_outputs() {
        open_function("template <int size, class Store> INLINE void finish_columns(const Row &row, const Totals<folds> "
                      "&totals, const int (&column)[size], const float (&sum)[size], Store store) const");
        PointwisePrinter printer = epilogue_printer();
        printer.define_varying(variable(chain_axis::column), "column[i]");
        printer.define_varying(chain_axis::sum, "sum[i]");
        for (const ChainOutput &output : chain_.outputs) {
            if (!output.columns.defined()) continue;
            const std::string values = code_.fresh("values");
            code_.line("Packed<", output.value.type().bytes(), ", size> ", values, ";");
            printer.pack(loading_within(output.value, chain_axis::column, chain_.value_size), values);
            const Line place = as_line(output.access, chain_axis::column).value_or(Line{});
            const std::string first = printer.element(place.first.as<Call>()),
                              stride = arguments_.scalar("column_stride", place.stride);
            code_.line("store(", values, ", &", first, ", ", stride, ", ",
                       printer.value(select(output.holds_row, output.columns, 0)), ");");
        }
        code_.close();

        open_function("INLINE void finish_row(const Row &row, const Totals<folds> &totals) const");
        for (const ChainOutput &output : chain_.outputs) {
            if (output.columns.defined()) continue;
            PointwisePrinter of_row = epilogue_printer();
            code_.open("if (", of_row.value(output.holds_row), ")");
            const std::string value = of_row.value(output.value);
            code_.line(of_row.element(output.access.as<Call>()), " = ", value, ";");
            code_.close();
        }
        code_.close();
    }

    Algorithm &algorithm_;
    const Chain &chain_;
    const ChainMask &mask_;
    Arguments &arguments_;
    const EarlyIndices early_;
    Code code_;
    ExprMap<std::string> known_to_host_;
    int loads_ = 0;
};

} // namespace

std::string print_chain_algorithm(Algorithm &algorithm, const Chain &chain, const ChainMask &mask,
                                  Arguments &arguments) {
    return ChainPrinter(algorithm, chain, mask, arguments).print();
}

} // namespace sylvite::backend
