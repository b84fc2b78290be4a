#include <sylvite/sylvite.h>

#include "runtime/ops/operation.h"

namespace sylvite::runtime {

extern const PipelineList all_pipelines;

extern "C" const sylvite_pipeline *sylvite_shipped_pipeline(int32_t index) {
    for (int32_t i = 0; all_pipelines[i] != nullptr; i++)
        if (i == index) return all_pipelines[i]();
    return nullptr;
}

} // namespace sylvite::runtime
