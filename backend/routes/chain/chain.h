// A product, folds along its columns, and a second product over them. The words are attention's: each row has a query,
// each column of the first product a key and a value, and the first product's elements are scores.
#pragma once
#include "backend/algorithm/streaming.h"

namespace sylvite::backend {

/// The variables of a matched chain. The integers count from 0.
namespace chain_axis {
inline const std::string key = "chain.key";
inline const std::string depth = "chain.depth";   // Along the first sum.
inline const std::string column = "chain.column"; // Of the second product.
inline const Expr score = variable("chain.score", Float(32));
inline const Expr sum = variable("chain.sum", Float(32));
inline std::string row(size_t dimension) {
    return concat("chain.row_", dimension);
}
inline Expr total(size_t fold) {
    return variable(concat("chain.total_", fold), Float(32));
}
} // namespace chain_axis

struct ChainFold {
    Fold fold;
    Expr term; // Of the score, and perhaps of `streamed::exponential`.
};

struct ChainOutput {
    Function func;
    Expr access, value;
    Expr columns;   // Undefined if it has one value for each row.
    Expr holds_row; // It may be smaller than the first output.
};

struct RowDimension {
    Expr extent;
    Expr sharers; // As in the request.
};

struct Chain {
    std::vector<RowDimension> rows; // Tiles run through the first fastest.
    Expr keys, size, value_size;
    Expr query, key, value; // In 16 bits. Each varies along `depth`.
    Expr group;             // If defined, rows of the last dimension share their keys where this is the same.
    Expr most_groups;       // If defined, the extent of what `group` indexes.

    std::vector<Expr> mask;
    bool guards_values = false; // The formula reads no masked value, so those may be NaN.
    Expr exponent;              // If any term has one.
    std::vector<ChainFold> folds;
    Expr weight;   // FP32. With one term, it is rounded to the value's type.
    int terms = 1; // Of that type, which add up to it.

    std::vector<ChainOutput> outputs;
    Names inlined;                                    // The Funcs with updates that it computes.
    std::vector<std::pair<Expr, std::string>> checks; // Conditions on sizes, with the rule that each states.

    [[nodiscard]] Names row_names() const {
        Names names;
        for (size_t d = 0; d < rows.size(); d++) names.insert(chain_axis::row(d));
        return names;
    }

    /// Every expression of its variables, but the rows' own.
    std::vector<Expr *> formulas() {
        std::vector<Expr *> all = {&query, &key, &value, &exponent, &weight, &group};
        for (Expr &condition : mask) all.push_back(&condition);
        for (ChainFold &fold : folds) all.push_back(&fold.term);
        for (ChainOutput &output : outputs) all.insert(all.end(), {&output.access, &output.value, &output.holds_row});
        std::erase_if(all, [](const Expr *e) { return !e->defined(); });
        return all;
    }
};

/// Whether the host can work `e` out at a launch.
inline bool is_launch_constant(const Expr &e) {
    return !contains(e, [](const Expr &node) {
        const auto *var = node.as<Variable>();
        return as_access(node) != nullptr ||
               (var != nullptr && (var->name.starts_with("chain.") || var->name.starts_with("streamed.")));
    });
}

} // namespace sylvite::backend
