// Format 1 of a saved kernel. Every later release opens it, so nothing here may change. See docs/saved_kernels.md.
#pragma once
#include <sylvite/pipeline.h>

#include <string_view>

namespace sylvite::abi {

/// The first line is this, the format, the size of the rest and its checksum. The rest is a shared library.
constexpr std::string_view saved_kernel_magic = "sylvite-kernel";
constexpr int saved_kernel_format = 1;

/// FNV-1a.
constexpr uint64_t checksum_of(std::string_view bytes) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
    return hash;
}

/// The library holds the runtime that it was built with, so only these public types cross to a later release's.
struct SavedRuntime {
    const char *(*last_error)();
    const char *(*pipeline_name)(const sylvite_pipeline *);
    int32_t (*parameter_count)(const sylvite_pipeline *);
    sylvite_status (*get_parameter)(const sylvite_pipeline *, int32_t, sylvite_parameter *);
    const char *(*shape_formula)(const sylvite_pipeline *, int32_t); // As ArgumentInfo::shape.
    int32_t (*variant_count)(const sylvite_pipeline *);
    sylvite_status (*get_variant)(const sylvite_pipeline *, int32_t, sylvite_variant *);
    sylvite_status (*describe_output)(const sylvite_pipeline *, const sylvite_tensor *const *, int32_t, int32_t,
                                      sylvite_tensor *);
    sylvite_status (*run)(const sylvite_pipeline *, const sylvite_tensor *const *, int32_t, const sylvite_options *);
    /// Runs too, and then gives a line for each launch that can be tuned: its key in a tuning table, the variant that
    /// it chose, and all that it could have. The text lasts until this thread's next survey.
    sylvite_status (*survey)(const sylvite_pipeline *, const sylvite_tensor *const *, int32_t, const sylvite_options *,
                             const char **);
    sylvite_status (*set_tuning)(const char *, size_t); // A table of format 1.
    void (*set_log)(void (*)(const char *, void *), void *);
};

/// All that the library exports: its SavedRuntime, and a function that gives its pipeline.
constexpr const char *saved_runtime_symbol = "sylvite_saved_runtime", *saved_pipeline_symbol = "sylvite_saved_pipeline";

} // namespace sylvite::abi
