// What the operators need of the runtime beyond the C API. libsylvite.so exports these for them alone.
#pragma once
#include <sylvite/pipeline.h>

extern "C" {

// These take a pipeline from sylvite_load_kernel(); runtime/saved/loaded_kernel.h describes them.
uint64_t sylvite_saved_checksum(const sylvite_pipeline *pipeline);
const char *sylvite_saved_shape(const sylvite_pipeline *pipeline, int32_t index);
sylvite_status sylvite_saved_survey(const sylvite_pipeline *pipeline, const sylvite_tensor *const *arguments,
                                    int32_t count, const char **lines, const sylvite_options *options);
sylvite_status sylvite_saved_try_tuning(const sylvite_pipeline *pipeline, const char *table);

/// Adds the entries of the table `text` to the file's, as `sylvite tune` does.
sylvite_status sylvite_merge_tuning(const char *path, const char *text);
}
