// Element types as float64, written from their definitions. Nothing here is shared with the kernels.
#pragma once
#include <sylvite/runtime.h>

namespace sylvite::oracle {

double decode(sylvite_type type, const void *element);

/// Rounds to nearest even. FP8 saturates, and the other floats overflow to infinity.
void encode(sylvite_type type, double value, void *element);

double rounded(sylvite_type type, double value);

/// The gap between neighbouring values of the type near `value`.
double spacing(sylvite_type type, double value);

double largest(sylvite_type type);

} // namespace sylvite::oracle
