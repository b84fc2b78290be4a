// A pipeline's algorithm, seen as expressions over the Funcs and inputs that lie in memory.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

class Algorithm {
public:
    /// With `zero_based`, every input and output of the pipeline is known to start at its `first_index()`.
    Algorithm(const Pipeline &pipeline, bool zero_based);

    /// Producers come before their consumers.
    [[nodiscard]] const std::vector<Function> &funcs() const { return funcs_; }
    [[nodiscard]] bool is_output(const Function &f) const { return outputs_.contains(f.name()); }
    /// Whether `f` lies in memory: it is an output, or has a compute level.
    [[nodiscard]] bool is_stored(const Function &f) const;
    /// A call to a Func that has updates and is not stored.
    [[nodiscard]] bool is_inline_reduction(const Expr &e) const;

    /// `e` with no Lets, with builtins marked, and with every pure Func that is not stored inlined.
    Expr expand(const Expr &e);
    /// The value of one of the called Func's definitions, at the call's coordinates, expanded.
    Expr expand(const Call *call, const Definition &definition);
    /// The expanded values of all of a Func's definitions, and the coordinates that its updates write.
    std::vector<Expr> expand_all(const Function &f);
    /// The inline reductions that computing `f` takes, directly or through one another.
    Names reductions_within(const Function &f);

    /// These keep the names of the values that they rewrite.
    Expr replace(const Expr &e, const ExprMap<Expr> &replacements);
    Expr bind(const Expr &e, const Bindings &variables);

    /// `e` where `condition` holds: the selects that it decides are gone.
    Expr assuming(const Expr &e, const Expr &condition);

    /// The name of the Func that `e` was the value of.
    [[nodiscard]] std::optional<std::string> name_of(const Expr &e) const;

    /// The first coordinate and the extent of a stored Func.
    [[nodiscard]] Expr min_of(const Function &f, int dimension) const;
    [[nodiscard]] static Expr extent_of(const Function &f, int dimension);

private:
    Expr rewrite(const Expr &e, const std::function<Expr(const Expr &)> &replacement_for);

    std::vector<Function> funcs_;
    Names outputs_;
    bool zero_based_;
    ExprMap<std::string> names_;
};

/// The coordinate that a library gives a tensor's first element: what the generator declares, or else 0.
Expr first_index(const Parameter &buffer, int dimension);

/// `f` at its own pure variables.
Expr call_at_own_args(const Function &f, int value_index = 0);

/// The pure definition, and then the updates.
std::vector<Definition> stages_of(const Function &f);

/// A copy, since only a locked level can be read, and a Func's own must stay open.
LoopLevel locked(const LoopLevel &level);
bool is_computed_at_root(const Function &f);
bool has_loop_schedule(const Function &f);
/// The name that a schedule gave a loop, without those of the loops that it came from.
std::string loop_name(const std::string &qualified);

} // namespace sylvite::backend
