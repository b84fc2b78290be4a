#include "backend/routes/contraction/epilogue.h"

#include "backend/printing/pointwise.h"
#include "backend/printing/scalar.h"

namespace sylvite::backend {
namespace {

// An epilogue this cheap is unrolled over the tile. A dearer one would outgrow the instruction cache.
constexpr int light_cost = 26;
constexpr int brief_cost = 9; // No division, maths function or load.

Names sum_variables(const Contraction &c) {
    Names names;
    for (size_t i = 0; i < c.products(); i++) names.insert(axis::sum(i));
    return names;
}

/// Everything that the epilogue computes, as one Expr.
Expr all_values(const Contraction &c) {
    return c.maximum ? Call::make(Int(32), Call::bundle, {c.value, c.maximum->term}, Call::PureIntrinsic) : c.value;
}

Expr worst_case(const Expr &cost) {
    struct Worst : IRMutator {
        using IRMutator::visit;
        Expr visit(const Select *op) override { return max(mutate(op->true_value), mutate(op->false_value)); }
    };
    return Worst().mutate(cost);
}

class AlgorithmPrinter {
public:
    AlgorithmPrinter(const Algorithm &algorithm, const Contraction &c, const Epilogue &epilogue, Arguments &arguments)
        : algorithm_(algorithm), c_(c), epilogue_(epilogue), arguments_(arguments) {}

    std::string print() {
        code_.open("struct Algorithm");
        code_.line("const Arguments &args;");
        code_.line("INLINE Algorithm(const Arguments &args) : args(args) {}");
        code_.line("static constexpr int products = ", c_.products(), ", batch_dims = ", c_.batch.size(),
                   ", out_bytes = ", c_.value.type().bytes(), ";");
        code_.line("static constexpr int m_broadcasts = ", epilogue_.m_broadcasts.size(),
                   ", n_broadcasts = ", epilogue_.n_broadcasts.size(),
                   ", aux_operands = ", epilogue_.aux_operands.size(), ";");
        code_.flags({{"has_maximum", c_.maximum.has_value()},
                     {"is_light", epilogue_.is_light},
                     {"is_brief", epilogue_.is_brief}});
        print_scales("a", "m", c_.a.scales);
        print_scales("b", "n", c_.b.scales);
        print_broadcasts("m", epilogue_.m_broadcasts);
        print_broadcasts("n", epilogue_.n_broadcasts);
        print_aux_operands();
        print_finish();
        code_.close(";");
        return code_.text();
    }

private:
    /// For functions of `size` coordinates at once, whose parameters are named after the axes.
    PointwisePrinter array_printer() {
        PointwisePrinter printer(algorithm_, arguments_, code_, "size");
        printer.define_varying(variable(axis::m), "m[i]");
        printer.define_varying(variable(axis::n), "n[i]");
        printer.define_varying(variable(axis::k_block), "k_block[i]");
        for (size_t d = 0; d < c_.batch.size(); d++)
            printer.define(variable(axis::batch(d)), concat("batch.at[", d, "]"));
        return printer;
    }

    void print_scales(const char *operand, const char *along, const std::vector<Expr> &scales) {
        code_.line();
        code_.line("template <int size>");
        code_.open("INLINE void ", operand, "_scales(const int *part, const int *", along,
                   ", const int *k_block, const Batch &batch, float (&to)[size]) const");
        PointwisePrinter printer = array_printer();
        std::string value = "1.0f";
        for (size_t part = 0; part < scales.size(); part++)
            value = part == 0 ? printer.value(scales[0])
                              : concat("part[i] == ", part, " ? ", printer.value(scales[part]), " : ", value);
        code_.line("EACH (i, size) to[i] = ", value, ";");
        code_.close();
    }

    void print_broadcasts(const std::string &along, const std::vector<Expr> &broadcasts) {
        code_.line();
        code_.line("template <int size, class Store>");
        code_.open("INLINE void compute_", along, "_broadcasts(const int (&", along,
                   ")[size], const Batch &batch, Store store) const");
        PointwisePrinter printer = array_printer();
        std::vector<std::string> values;
        values.reserve(broadcasts.size());
        for (const Expr &broadcast : broadcasts) values.push_back(printer.value(broadcast));
        for (size_t i = 0; i < broadcasts.size(); i++)
            code_.line("EACH (i, size) store(", i, ", i, to_word(", values[i], "));");
        code_.close();
    }

    std::string aux_operand(size_t index, const std::string &batch) {
        const Expr &load = epilogue_.aux_operands[index];
        const LinearAccess access = as_linear_access(load, c_.output_axes()).value_or(LinearAccess{});
        const std::string name = concat(identifier(load.as<Call>()->name), "_aux_", index);
        const auto stride = [&](const std::string &along) {
            return arguments_.scalar(name + "_stride_" + along.substr(along.find('.') + 1), access.strides.at(along));
        };
        std::string data = arguments_.pointer(name, load.type(), access.address);
        for (size_t d = 0; d < c_.batch.size(); d++)
            data += concat(" + ", batch, ".at[", d, "] * ", stride(axis::batch(d)));
        return concat("AuxOperand<", type_name(load.type()), ">{", data, ", ", stride(axis::m), ", ", stride(axis::n),
                      "}");
    }

    void print_aux_operands() {
        code_.line();
        code_.line("template <class Visit>");
        code_.open("INLINE void for_each_aux_operand(const Batch &batch, Visit visit) const");
        for (size_t i = 0; i < epilogue_.aux_operands.size(); i++) code_.line("visit(", aux_operand(i, "batch"), ");");
        code_.close();
    }

    /// Opens a function of one subtile of outputs.
    PointwisePrinter open_subtile_function(const char *name, const char *result) {
        code_.line();
        code_.line("template <class Subtile>");
        code_.open("INLINE void ", name, "(const Subtile &subtile, ", result, ") const");
        code_.line("[[maybe_unused]] constexpr int size = Subtile::size;");
        PointwisePrinter printer(algorithm_, arguments_, code_, "size");
        printer.define_varying(variable(axis::m), "subtile.m(i)");
        printer.define_varying(variable(axis::n), "subtile.n(i)");
        for (size_t d = 0; d < c_.batch.size(); d++)
            printer.define(variable(axis::batch(d)), concat("subtile.coord.batch.at[", d, "]"));
        for (size_t i = 0; i < c_.products(); i++)
            printer.define_varying(variable(axis::sum(i), Float(32)), concat("subtile.accumulator[", i, "][i]"));
        for (const auto &[along, broadcasts] :
             {std::pair("m", &epilogue_.m_broadcasts), std::pair("n", &epilogue_.n_broadcasts)})
            for (size_t i = 0; i < broadcasts->size(); i++)
                printer.define_varying((*broadcasts)[i], concat("subtile.template ", along, "_broadcast<",
                                                                type_name((*broadcasts)[i].type()), ">(", i, ", i)"));
        for (size_t i = 0; i < epilogue_.aux_operands.size(); i++)
            printer.define_loader(epilogue_.aux_operands[i],
                                  "subtile.load(" + aux_operand(i, "subtile.coord.batch") + ", ");
        return printer;
    }

    void print_finish() {
        open_subtile_function("finish", "typename Subtile::Results &out").pack(c_.value, "out");
        code_.close();
        PointwisePrinter printer = open_subtile_function("fold_maximum", "float &largest");
        if (c_.maximum) {
            const std::string term = printer.value(c_.maximum->term);
            code_.line("EACH (i, size) if (subtile.inside(i)) largest = maximum(largest, ", term, ");");
        }
        code_.close();
    }

    const Algorithm &algorithm_;
    const Contraction &c_;
    const Epilogue &epilogue_;
    Arguments &arguments_;
    Code code_;
};

} // namespace

Epilogue analyse_epilogue(const Contraction &c) {
    const Names sums = sum_variables(c);
    const auto is_broadcast = [&](const Expr &e) {
        return e.type().bits() <= 32 && has_access(e) && !uses(e, sums) && !(uses(e, {axis::m}) && uses(e, {axis::n}));
    };
    const auto is_aux_operand = [&](const Expr &e) {
        return e.type().bits() <= 32 && !uses(e, sums) && as_linear_access(e, c.output_axes()).has_value();
    };
    const auto is_leaf = [&](const Expr &e) { return is_broadcast(e) || is_aux_operand(e); };

    Epilogue epilogue;
    for (const Expr &e : find_outermost(all_values(c), is_leaf))
        (!is_broadcast(e)     ? epilogue.aux_operands
         : uses(e, {axis::n}) ? epilogue.n_broadcasts
                              : epilogue.m_broadcasts)
            .push_back(e);
    Names varying = sums;
    varying.insert({axis::m, axis::n});
    epilogue.cost =
        instruction_estimate(all_values(c), [&](const Expr &e) { return is_broadcast(e) || !uses(e, varying); });
    epilogue.is_light = can_prove(worst_case(epilogue.cost) <= light_cost * static_cast<int>(c.products()));
    epilogue.is_brief = can_prove(worst_case(epilogue.cost) <= brief_cost);
    return epilogue;
}

std::string print_algorithm(const Algorithm &algorithm, const Contraction &contraction, const Epilogue &epilogue,
                            Arguments &arguments) {
    return AlgorithmPrinter(algorithm, contraction, epilogue, arguments).print();
}

} // namespace sylvite::backend
