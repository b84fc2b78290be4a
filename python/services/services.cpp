#include "python/services/services.h"

#include "runtime/failure.h"
#include "runtime/saved/loaded_kernel.h"
#include "tools/tune/table_file.h"

using sylvite::runtime::guarded;
using sylvite::runtime::LoadedKernel;

uint64_t sylvite_saved_checksum(const sylvite_pipeline *pipeline) {
    return LoadedKernel::of(*pipeline)->checksum();
}

const char *sylvite_saved_shape(const sylvite_pipeline *pipeline, int32_t index) {
    return pipeline->arguments[index].shape;
}

sylvite_status sylvite_saved_survey(const sylvite_pipeline *pipeline, const sylvite_tensor *const *arguments,
                                    int32_t count, const char **lines, const sylvite_options *options) {
    return guarded(pipeline->name, [&] { *lines = LoadedKernel::of(*pipeline)->survey(arguments, count, options); });
}

sylvite_status sylvite_saved_try_tuning(const sylvite_pipeline *pipeline, const char *table) {
    return guarded(pipeline->name, [&] { LoadedKernel::of(*pipeline)->try_tuning(table); });
}

sylvite_status sylvite_merge_tuning(const char *path, const char *text) {
    return guarded("tune",
                   [&] { sylvite::tune::merge_into(path, sylvite::runtime::parse_tuning(text, "the new entries")); });
}
