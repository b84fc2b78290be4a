// How an operand that is no plain matrix is read, and the code that does it.
#pragma once
#include "backend/routes/contraction/contraction.h"
#include "backend/routes/contraction/runs.h"

namespace sylvite::backend {

/// An operand's part that is a load, or zeros.
struct GatheredPart {
    Expr access, inside;
    Expr holds; // On the host.
};

/// Nothing unless the part lies contiguous along k's first axis.
std::optional<GatheredPart> as_gathered(Algorithm &algorithm, const Contraction &contraction, const OperandPart &part);

struct Reader {
    Operand operand;             // As it gives it, which may be wider than the other kernels take it.
    std::vector<RunValues> runs; // For each part.
    std::vector<GatheredPart> gathered;
    /// Between a word's two 16-bit values, along k. Nibbles that are 4 apart lie 16 bits apart.
    int pair_distance = 4;

    [[nodiscard]] int run() const { return runs.at(0).length; }
    [[nodiscard]] int loaded_words() const;
    [[nodiscard]] int whole_words() const;
    [[nodiscard]] Expr sharing_shift() const;
    /// For each element.
    [[nodiscard]] int stored_bits() const;
};

Reader analyse_reader(Algorithm &algorithm, const Contraction &contraction, const Operand &operand);

/// An FP8 operand in the 16-bit type of the `other`.
Operand widened(const Operand &operand, const Operand &other);

/// Prints the struct `name`, which the gathering loader, the packing kernel and the streamed one call.
void print_reader(Algorithm &algorithm, const Contraction &contraction, const AxisList &rows, const Reader &reader,
                  const char *name, Arguments &arguments, Code &code);

} // namespace sylvite::backend
