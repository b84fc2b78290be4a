#include "backend/contraction/epilogue.h"

#include "backend/cuda/pointwise.h"
#include "backend/cuda/scalar.h"

namespace sylvite::backend {
namespace {

// An epilogue this cheap is unrolled over the tile. A dearer one would outgrow the instruction cache.
constexpr int light_cost = 26;
constexpr int brief_cost = 9; // No division, maths function or load.

Names sum_variables(const Contraction &c) {
    Names names;
    for (size_t i = 0; i < c.sums(); i++) names.insert(axis::sum(i));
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
        code_.line("static constexpr int sums = ", c_.sums(), ", batch_dims = ", c_.batch.size(),
                   ", out_bytes = ", c_.value.type().bytes(), ";");
        code_.line("static constexpr int m_terms = ", epilogue_.m_terms.size(),
                   ", n_terms = ", epilogue_.n_terms.size(), ", planes = ", epilogue_.planes.size(), ";");
        code_.flags({{"has_maximum", c_.maximum.has_value()},
                     {"is_light", epilogue_.is_light},
                     {"is_brief", epilogue_.is_brief}});
        print_scales("a", "m", c_.a.scales);
        print_scales("b", "n", c_.b.scales);
        print_terms("m", epilogue_.m_terms);
        print_terms("n", epilogue_.n_terms);
        print_planes();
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
        code_.open("static INLINE void ", operand, "_scales(const Arguments &args, const int *part, const int *", along,
                   ", const int *k_block, const Batch &batch, float (&to)[size])");
        PointwisePrinter printer = array_printer();
        std::string value = "1.0f";
        for (size_t part = 0; part < scales.size(); part++)
            value = part == 0 ? printer.value(scales[0])
                              : concat("part[i] == ", part, " ? ", printer.value(scales[part]), " : ", value);
        code_.line("EACH (i, size) to[i] = ", value, ";");
        code_.close();
    }

    void print_terms(const std::string &along, const std::vector<Expr> &terms) {
        code_.line();
        code_.line("template <int size, class Store>");
        code_.open("static INLINE void compute_", along, "_terms(const Arguments &args, const int (&", along,
                   ")[size], const Batch &batch, Store store)");
        PointwisePrinter printer = array_printer();
        std::vector<std::string> values;
        values.reserve(terms.size());
        for (const Expr &term : terms) values.push_back(printer.value(term));
        for (size_t i = 0; i < terms.size(); i++)
            code_.line("EACH (i, size) store(", i, ", i, to_term(", values[i], "));");
        code_.close();
    }

    std::string plane(size_t index, const std::string &batch) {
        const Expr &load = epilogue_.planes[index];
        const LinearAccess access = as_linear_access(load, c_.output_axes()).value_or(LinearAccess{});
        const std::string name = concat(identifier(load.as<Call>()->name), "_plane_", index);
        const auto stride = [&](const std::string &along) {
            return arguments_.scalar(name + "_stride_" + along.substr(along.find('.') + 1), access.strides.at(along));
        };
        std::string data = arguments_.pointer(name, load.type(), access.address);
        for (size_t d = 0; d < c_.batch.size(); d++)
            data += concat(" + ", batch, ".at[", d, "] * ", stride(axis::batch(d)));
        return concat("Plane<", type_name(load.type()), ">{", data, ", ", stride(axis::m), ", ", stride(axis::n), "}");
    }

    void print_planes() {
        code_.line();
        code_.line("template <class Visit>");
        code_.open("static INLINE void for_each_plane(const Arguments &args, const Batch &batch, Visit visit)");
        for (size_t i = 0; i < epilogue_.planes.size(); i++) code_.line("visit(", plane(i, "batch"), ");");
        code_.close();
    }

    /// Opens a function of one patch of outputs.
    PointwisePrinter open_patch_function(const char *name, const char *result) {
        code_.line();
        code_.line("template <class Patch>");
        code_.open("static INLINE void ", name, "(const Arguments &args, const Patch &patch, ", result, ")");
        code_.line("constexpr int size = Patch::size;");
        PointwisePrinter printer(algorithm_, arguments_, code_, "size");
        printer.define_varying(variable(axis::m), "patch.m(i)");
        printer.define_varying(variable(axis::n), "patch.n(i)");
        for (size_t d = 0; d < c_.batch.size(); d++)
            printer.define(variable(axis::batch(d)), concat("patch.place.batch.at[", d, "]"));
        for (size_t i = 0; i < c_.sums(); i++)
            printer.define_varying(variable(axis::sum(i), Float(32)), concat("patch.sum[", i, "][i]"));
        for (const auto &[along, terms] : {std::pair("m", &epilogue_.m_terms), std::pair("n", &epilogue_.n_terms)})
            for (size_t i = 0; i < terms->size(); i++)
                printer.define_varying((*terms)[i], concat("patch.template ", along, "_term<",
                                                           type_name((*terms)[i].type()), ">(", i, ", i)"));
        for (size_t i = 0; i < epilogue_.planes.size(); i++)
            printer.define_loader(epilogue_.planes[i], "patch.load(" + plane(i, "patch.place.batch") + ", ");
        return printer;
    }

    void print_finish() {
        open_patch_function("finish", "typename Patch::Results &out").pack(c_.value, "out");
        code_.close();
        PointwisePrinter printer = open_patch_function("fold_maximum", "float &largest");
        if (c_.maximum) {
            const std::string term = printer.value(c_.maximum->term);
            code_.line("EACH (i, size) if (patch.inside(i)) largest = maximum(largest, ", term, ");");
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
    const auto is_term = [&](const Expr &e) {
        return e.type().bits() <= 32 && has_access(e) && !uses(e, sums) && !(uses(e, {axis::m}) && uses(e, {axis::n}));
    };
    const auto is_plane = [&](const Expr &e) {
        return e.type().bits() <= 32 && !uses(e, sums) && as_linear_access(e, c.output_axes()).has_value();
    };
    const auto is_leaf = [&](const Expr &e) { return is_term(e) || is_plane(e); };

    Epilogue epilogue;
    for (const Expr &e : find_outermost(all_values(c), is_leaf))
        (!is_term(e) ? epilogue.planes : uses(e, {axis::n}) ? epilogue.n_terms : epilogue.m_terms).push_back(e);
    Names varying = sums;
    varying.insert({axis::m, axis::n});
    epilogue.cost = instruction_estimate(all_values(c), [&](const Expr &e) { return is_term(e) || !uses(e, varying); });
    epilogue.is_light = can_prove(worst_case(epilogue.cost) <= light_cost * static_cast<int>(c.sums()));
    epilogue.is_brief = can_prove(worst_case(epilogue.cost) <= brief_cost);
    return epilogue;
}

std::string print_algorithm(const Algorithm &algorithm, const Contraction &contraction, const Epilogue &epilogue,
                            Arguments &arguments) {
    return AlgorithmPrinter(algorithm, contraction, epilogue, arguments).print();
}

} // namespace sylvite::backend
