// Finds the chain of reductions along one dimension that some outputs share.
#pragma once
#include "abi/row_params.h"
#include "backend/algorithm/tuple_folds.h"

namespace sylvite::backend {

/// The variables of a matched row kernel. Each counts from 0.
namespace axis {
inline const std::string column = "rows.column";
std::string row(size_t dimension);
} // namespace axis

/// What one value of a reduction, or of an output, covers.
enum class Span { element, run, tile, row };

struct RowReduction : FoldPart {
    std::string name;
    Expr extent;
    Span span;
    int level; // How many reductions over rows or tiles must end before it can start.
};

struct RowOutput {
    Function func;
    Expr access; // Of the Func, at the kernel's variables.
    Expr value;
    Span span;
};

struct RowChain {
    Expr columns;
    std::vector<Expr> rows;
    std::vector<RowReduction> reductions; // Each comes after those that it uses.
    std::vector<RowOutput> outputs;
    ExprSet tuple_values;                  // Of the components of folds over tuples.
    int block_columns = 0, block_rows = 1; // Of its runs or tiles.
    int levels = 0;
    bool gathers_transposes = true;                   // Otherwise they are lines, which peeling and staging need.
    std::vector<std::pair<Expr, std::string>> checks; // Conditions on sizes, with the rule that each states.

    [[nodiscard]] bool has(Span span) const;
    /// How many passes of reductions every row takes. Other levels are for some rows only.
    [[nodiscard]] int usual_levels() const;
    [[nodiscard]] Names axes() const;
};

inline bool uses_total(const Expr &e, const RowReduction &r) {
    return uses(e, {r.total.as<Variable>()->name});
}

/// The outputs must be stored.
RowChain match_rows(Algorithm &algorithm, const std::vector<Function> &outputs);

} // namespace sylvite::backend
