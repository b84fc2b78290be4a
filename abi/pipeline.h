// How a generated library describes itself to the runtime. The back end pastes this into each library's entry point.
#pragma once
#include <sylvite/pipeline.h>

namespace sylvite::abi {

enum class Direction : int { scalar = SYLVITE_ROLE_SCALAR, input = SYLVITE_ROLE_INPUT, output = SYLVITE_ROLE_OUTPUT };

struct ArgumentInfo {
    const char *name;
    Direction direction;
    sylvite_type type;
    int rank;
    bool takes_wide_strides; // Those that need more than 32 bits.
    sylvite_type holds;      // Its type, or the FP8 type that its bytes are codes of.
    /// An output's sizes, outermost first, between commas. Each is `?`, or in postfix, of numbers, `+ - * / % min max`,
    /// `#2` for the scalar that is argument 2, and `#0.1` for the size of argument 0 along its dimension 1. Division
    /// rounds down, and by 0 gives 0. Saved kernels hold this text, so its meaning must not change.
    const char *shape;
};

/// Two dimensions of inputs that the formula indexes alike.
struct EqualSizes {
    int argument, dimension, other_argument, other_dimension;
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
    int equal_size_count;
    const sylvite::abi::EqualSizes *equal_sizes;
    void *loaded; // For a saved kernel, whose own runtime does the work: the runtime's LoadedKernel.
};

/// Each argument points to a scalar, or is a `sylvite_tensor *`.
extern "C" sylvite_status sylvite_run_pipeline(const sylvite_pipeline *pipeline, const void *const *arguments,
                                               const sylvite_options *options);
