// The sizes that a generator's estimates imply for each of its Funcs.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

class Estimates {
public:
    explicit Estimates(const Algorithm &algorithm);

    /// Nothing, unless each dimension's bounds follow from the estimates.
    [[nodiscard]] std::optional<Region> region_of(const Function &f) const;
    /// Of an Expr of scalar inputs, buffer sizes, and the extents of stored Funcs.
    [[nodiscard]] std::optional<int64_t> value_of(const Expr &e) const;

private:
    void bound_values(const Function &f);
    void pass_to_producers(const Function &f);

    std::map<std::string, Box> boxes_;
    FuncValueBounds values_;
};

} // namespace sylvite::backend
