// What the partition's two searches share.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

/// By a stored Func's name: why it fits neither form.
using Reasons = std::map<std::string, std::string>;

inline void store(const Function &f) {
    Func(f).compute_root();
}

/// Stores Funcs for a trial, and inlines them again unless it is kept.
class TrialStorage {
public:
    explicit TrialStorage(const Algorithm &algorithm) : algorithm_(algorithm) {}
    TrialStorage(const TrialStorage &) = delete;
    TrialStorage &operator=(const TrialStorage &) = delete;
    ~TrialStorage() {
        for (const Function &f : stored_) Func(f).compute_inline();
    }

    void add(const Function &f) {
        if (!algorithm_.is_stored(f)) store(stored_.emplace_back(f));
    }
    void keep() { stored_.clear(); }

private:
    const Algorithm &algorithm_;
    std::vector<Function> stored_;
};

/// The inline reductions that `f` itself calls, through any pure Funcs that are inlined.
inline std::vector<Function> outermost_reductions(Algorithm &algorithm, const Function &f) {
    std::vector<Function> found;
    const auto is_other = [&](const Expr &e) {
        return algorithm.is_inline_reduction(e) && e.as<Call>()->name != f.name();
    };
    for (const Expr &value : algorithm.expand_all(f))
        for (const Expr &call : find_outermost(value, is_other)) found.emplace_back(call.as<Call>()->func);
    return found;
}

} // namespace sylvite::backend
