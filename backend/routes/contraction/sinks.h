// Follows the Funcs that one kernel writes down to its sums, and gives them all one set of coordinates.
#pragma once
#include "backend/routes/contraction/contraction.h"

namespace sylvite::backend {

/// One dimension of the product.
struct DomainAxis {
    std::string var;
    Expr min, extent;
};

/// A fold of the product, before it is known which of the domain's axes are n.
struct DomainFold {
    std::string name;
    ProductFold fold;
    Names along;
    int block = 0;     // It takes aligned runs of this many, of its one axis.
    Expr first_extent; // Of its RDom.
};

/// In terms of the domain's variables, and of calls to the products' sums.
struct Sinks {
    std::vector<DomainAxis> domain;
    std::vector<DomainFold> folds;
    std::vector<ContractionOutput> outputs;
    std::optional<OverallMaximum> maximum;
    Names inlined; // The folds' Funcs.
    std::vector<std::pair<Expr, std::string>> checks;
    Expr is_whole = const_true(); // For the folds. Each output has its own.
};

/// Whether the reduction `f` folds other inline reductions' values, and is no product itself.
bool folds_a_reduction(Algorithm &algorithm, const Function &f);

/// The first of `written` names the domain.
Sinks match_sinks(Algorithm &algorithm, const std::vector<Function> &written);

/// The calls in `e` to reductions that a kernel which writes those Funcs must compute, apart from plain loops.
std::vector<Expr> reductions_to_compute(Algorithm &algorithm, const std::vector<Function> &written, const Expr &e);

} // namespace sylvite::backend
