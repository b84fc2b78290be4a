// Checks a call's arguments, and runs the pipeline's host code on them.
#pragma once
#include "abi/pipeline.h"
#include "runtime/tensor.h"

namespace sylvite::runtime {

/// Every pipeline asks these of its outputs.
void require_distinct_elements(const char *name, const Tensor &out);
void require_apart(const char *name, const Tensor &out, const char *other_name, const Tensor &other);

/// Stands for an optional input that the algorithm reads only under a false scalar condition.
Tensor absent(sylvite_type type, sylvite_memory memory, std::initializer_list<int64_t> shape);

/// The inputs whose numbers are `in_place` may be the very view of an output. With `takes_pointers`, each
/// tensor's data is a device array of them, one for each batch of a contraction.
void run_pipeline(const sylvite_pipeline &pipeline, const void *const *arguments, const sylvite_options *options,
                  std::initializer_list<int> in_place = {}, bool takes_pointers = false);

} // namespace sylvite::runtime
