// How a generated library describes itself to the runtime. The back end pastes this into each library's entry point.
#pragma once
#include <sylvite/runtime.h>

namespace sylvite::abi {

enum class Direction : int { scalar, input, output };

struct ArgumentInfo {
    const char *name;
    Direction direction;
    sylvite_type type;
    int rank;
    bool takes_wide_strides; // Those that need more than 32 bits.
};

struct VariantInfo {
    const char *name, *func, *architecture, *instruction;
    int threads, shared_bytes, code_bytes;
    int sm;
    char suffix;
    bool is_untested;
};

/// A legal variant that is not in the library, since it would have been slow.
struct SlowVariantInfo {
    const char *name, *reason;
};

} // namespace sylvite::abi

struct sylvite_pipeline {
    const char *name;
    int argument_count, variant_count;
    const sylvite::abi::ArgumentInfo *arguments;
    const sylvite::abi::VariantInfo *variants;
    int (*on_device)(void **);
    int (*on_host)(void **);
    bool host_needs_avx2;
    const sylvite::abi::SlowVariantInfo *slow_variants; // The last has a null name.
};

/// Each argument points to a scalar, or is a `sylvite_tensor *`.
extern "C" sylvite_status sylvite_run_pipeline(const sylvite_pipeline *pipeline, const void *const *arguments,
                                               const sylvite_options *options);
