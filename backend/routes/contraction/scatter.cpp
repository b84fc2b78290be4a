#include "backend/routes/contraction/scatter.h"

#include "backend/algorithm/reductions.h"

namespace sylvite::backend {

bool is_scatter(const Function &f) {
    const auto is_undefined = [](const Expr &e) { return Call::as_intrinsic(relaxed(e), {Call::undef}) != nullptr; };
    const auto is_own_call = [&](const Expr &e) { return as_access(e) != nullptr && e.as<Call>()->name == f.name(); };
    if (f.updates().size() != 1 || !std::ranges::all_of(f.values(), is_undefined)) return false;
    const Definition &update = f.update(0);
    return !update.schedule().rvars().empty() &&
           !contains(bundled({bundled(update.values()), bundled(update.args()), update.predicate()}), is_own_call);
}

Scatter match_scatter(Algorithm &algorithm, const Function &f) {
    const std::string name = plain_name(f.name());
    const Definition &update = f.update(0);
    require(update.schedule().allow_race_conditions(), "`", name,
            "` is written at computed places, which a product's kernel does in any order; if no two of them are the "
            "same, say so with `",
            name, ".update().allow_race_conditions()`");
    const Expr condition = algorithm.expand(update.predicate());
    Scatter scatter{expanded_domain(algorithm, update), {}, {}, condition};
    for (const Expr &coordinate : update.args()) scatter.place.push_back(algorithm.expand(coordinate));
    for (const Expr &value : update.values()) scatter.values.push_back(algorithm.expand(value));
    for (const std::string &var : f.args())
        require(!uses(bundled(scatter.place), {var}), "`", name, "` is updated at its pure variable `", plain_name(var),
                "`; give its RDom a dimension for each of the product's");
    return scatter;
}

} // namespace sylvite::backend
