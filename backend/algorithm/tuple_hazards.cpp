#include "backend/algorithm/tuple_hazards.h"

#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {
namespace {

/// Halide can't tell that this is false, but LLVM and NVRTC can.
Expr never_true_of(const Expr &read) {
    const Type bits = UInt(std::max(read.type().bits(), 8));
    const Expr zero = Call::make(Float(32), Call::strict_add, {0.0F, 0.0F}, Call::PureIntrinsic);
    return (read.type().is_bool() ? cast(bits, read) : reinterpret(bits, read)) < cast(bits, zero);
}

void expose_hazards_in(const Function &f, Definition update) {
    for (int i = 0; i < f.outputs(); i++) {
        Expr &value = update.values()[i];
        const auto is_other = [&](const Expr &e) {
            const Call *call = as_access(e);
            return call != nullptr && call->name == f.name() && call->value_index != i;
        };
        for (const Expr &read : find_outermost(substitute_in_all_lets(value), is_other))
            value = Select::make(never_true_of(read), make_zero(value.type()), value);
    }
    for (const Specialization &specialization : update.specializations())
        expose_hazards_in(f, specialization.definition);
}

} // namespace

void expose_tuple_hazards(const Pipeline &pipeline) {
    const Algorithm algorithm(pipeline, false);
    for (const Function &f : algorithm.funcs())
        for (size_t i = 0; f.outputs() > 1 && i < f.updates().size(); i++) expose_hazards_in(f, f.updates()[i]);
}

} // namespace sylvite::backend
