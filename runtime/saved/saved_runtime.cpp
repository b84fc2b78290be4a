// What a saved kernel offers the program that loads it.
#include "abi/pipeline.h"
#include "abi/saved_kernel.h"
#include "runtime/failure.h"
#include "runtime/tuning/survey.h"

#include <sylvite/tuning.h>

namespace sylvite::runtime {
namespace {

const char *shape_formula(const sylvite_pipeline *pipeline, int32_t index) {
    return pipeline->arguments[index].shape;
}

sylvite_status survey_as_text(const sylvite_pipeline *pipeline, const sylvite_tensor *const *arguments, int32_t count,
                              const sylvite_options *options, const char **lines) {
    sylvite_status status = SYLVITE_OK;
    const sylvite_status own = guarded(pipeline->name, [&] {
        thread_local std::string text;
        text.clear();
        for (const Decision &decision : survey([&] { status = sylvite_run(pipeline, arguments, count, options); })) {
            text += concat(decision.key.gpu, " ", decision.key.site, " ", decision.key.problem, " ", decision.chosen);
            for (const Alternative &alternative : decision.alternatives) text += " " + alternative.variant;
            text += '\n';
        }
        *lines = text.c_str();
    });
    return own != SYLVITE_OK ? own : status;
}

} // namespace

extern "C" const abi::SavedRuntime sylvite_saved_runtime = {
    sylvite_last_error, sylvite_pipeline_name, sylvite_parameter_count, sylvite_get_parameter,
    shape_formula,      sylvite_variant_count, sylvite_get_variant,     sylvite_describe_output,
    sylvite_run,        survey_as_text,        sylvite_set_tuning,      sylvite_set_log};

} // namespace sylvite::runtime
