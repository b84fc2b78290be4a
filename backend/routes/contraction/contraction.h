// A matched contraction: its axes, its two operands, and all that is written from its sums.
#pragma once
#include "abi/contraction_params.h"
#include "backend/algorithm/reductions.h"
#include "backend/routes/contraction/axes.h"

namespace sylvite::backend {

/// A scale that varies along k may change this often.
constexpr int scale_block_k = 128;

/// A coordinate that an operand has in the place of one of the batch's.
struct OperandIndex {
    Expr value; // Of the batch, or of m. It counts from 0.
    Expr extent;
};

/// An operand's share of one product.
struct OperandPart {
    /// Of its rows, k, the batch and its indices, in the type that is multiplied. A wider value has several, and the
    /// sum then takes each with the other operand's term of the same place.
    std::vector<Expr> terms;
    std::optional<LinearAccess> matrix; // If the one term is a load at linear coordinates.
};

struct Operand {
    std::vector<std::string> formats; // "bf16", "f16", "tf32", "i8", "u8", or one or both of "e4m3" and "e5m2".
    Expr format_index = 0;            // Which of them, at run time.
    std::vector<OperandPart> parts;   // One for each sum that has its own.
    std::vector<Expr> scales;         // Of its rows and k_block. One for each part, or none.
    int scale_span = 0;               // The scales are equal within aligned runs of this many rows.
    std::map<size_t, OperandIndex> indices;
    bool is_matrix = false;   // At any strides. Otherwise a launch may have to evaluate its formula.
    bool is_gathered = false; // It is likely no matrix, but lies in memory as vectors along k.
    bool has_lines = false;   // Only k's first axis keeps it from being one, which a tensor map has a dimension for.

    [[nodiscard]] int bytes() const { return parts.at(0).terms.at(0).type().bytes(); }
    [[nodiscard]] bool is_fp8() const { return formats.at(0).starts_with('e'); }
};

/// Another column of a product. `column` is a function of axis::n that stays within aligned runs of `period`.
struct Neighbour {
    size_t product;
    Expr column;
    int period;
};

/// What one value of a fold, or of an output, covers along n.
enum class Cover { element, block, row };

struct ProductFold {
    Expr total; // The variable that stands for it.
    Fold fold;
    Expr term;
    Cover cover;
    /// The earlier fold, a maximum, whose partial total a row's sum takes from an exponent. The sum is rescaled as
    /// that grows.
    std::optional<size_t> peak = {};
    Expr only_column = {}; // If a row's term is the identity wherever n is not this.
};

struct ContractionOutput {
    Expr access, value;
    Cover cover;
    Expr inside;                  // Whether `access` lies within its bounds.
    Expr is_whole = const_true(); // On the host: it does for the whole product.
    /// It goes to computed places, and only `inside` says which results do.
    bool is_scatter = false;
    Expr takes_whole_runs = const_true(); // On the host: `inside` is the same for each aligned 8 columns.
};

/// A second output: the largest `term` over all of the first one's coordinates.
struct OverallMaximum {
    Expr term, initial;
    Expr address; // 0 if the output is empty.
};

/// What a sum's where() clauses leave of k.
struct SummedPart {
    Expr of_batch = const_true(), of_row = const_true(); // Unless both hold, the sum is empty.
    Expr begin = {}, end = {};                           // Of the batch, if k is bounded. They may lie outside it.

    [[nodiscard]] bool bounds_k() const { return begin.defined(); }
    [[nodiscard]] bool is_whole() const { return !bounds_k() && is_const_one(of_batch) && is_const_one(of_row); }
};

struct Contraction {
    Function output;               // It names the axes.
    std::vector<Function> written; // That, and all else that the kernel writes.
    Names inlined;                 // The reductions that the kernel computes.
    AxisList m{axis::m, {}}, n{axis::n, {}}, k{axis::k, {}};
    std::vector<AxisList> batch;
    Operand a, b; // Along m and along n.
    Expr group;   // Of the row, as the algorithm has it, if that chooses b's matrix.
    SummedPart summed;
    Type sum_type = Float(32);
    bool repeats_work = false; // Its two products are one sum, a few places apart.

    /// axis::sum() counts the products, and then these.
    std::vector<Neighbour> neighbours;
    std::vector<ProductFold> folds; // Each comes after those that it uses.
    int block_columns = 0;
    std::vector<ContractionOutput> outputs;
    std::optional<OverallMaximum> maximum;
    Expr is_whole = const_true(); // On the host: no output or fold covers only a part of the product.
    std::vector<std::pair<Expr, std::string>> checks; // Conditions on sizes, with the rule that each states.

    [[nodiscard]] size_t products() const { return b.parts.size(); }
    [[nodiscard]] int terms() const { return static_cast<int>(a.parts.at(0).terms.size()); }
    [[nodiscard]] Names output_axes() const;
    /// Those, k's, and the operands' indices.
    [[nodiscard]] Names all_axes() const;
    [[nodiscard]] Expr sum(size_t index) const { return variable(axis::sum(index), sum_type); }

    /// The output that the kernel's sink takes. There is none if the product is only folded.
    [[nodiscard]] const ContractionOutput *main_output() const;
    [[nodiscard]] int out_bytes() const { return main_output() != nullptr ? main_output()->value.type().bytes() : 2; }
    [[nodiscard]] bool is_grouped() const { return group.defined(); }
    /// Whether only the device knows which tiles there are, or which steps each has.
    [[nodiscard]] bool is_ragged() const { return is_grouped() || !summed.is_whole(); }
    [[nodiscard]] int row_folds() const;
    /// How many neighbouring columns the folds take together, or 0, unless rows are folded by whole tiles.
    [[nodiscard]] int fold_columns() const;
    /// Tiles must start at multiples of this many columns.
    [[nodiscard]] int column_granule() const;

    /// Defines each part of the batch, and each index, from the `Batch` that the text names.
    void define_batch(PointwisePrinter &printer, Arguments &arguments, const std::string &text) const;
};

} // namespace sylvite::backend
