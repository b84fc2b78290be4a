/* Tensors, options and errors: what every Sylvite library shares. See docs/api.md.
 *
 * Structs begin with their size, so that later releases can extend them. Zero one, then set `struct_size`. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t sylvite_status;
enum {
    SYLVITE_OK = 0,
    SYLVITE_INVALID_ARGUMENT = 1,
    SYLVITE_UNSUPPORTED = 2, /* By this device or this build, or past a stated limit. */
    SYLVITE_NO_DEVICE = 3,   /* No driver, or no GPU. */
    SYLVITE_DRIVER_ERROR = 4,
    SYLVITE_OUT_OF_MEMORY = 5,
    SYLVITE_INTERNAL_ERROR = 6
};

/* Why this thread's last failing call failed. Valid until its next one fails. */
const char *sylvite_last_error(void);
const char *sylvite_version(void);

typedef int32_t sylvite_type;
enum {
    SYLVITE_BF16 = 1,
    SYLVITE_F16,
    SYLVITE_F32,
    SYLVITE_F64,
    SYLVITE_E4M3,
    SYLVITE_E5M2,
    SYLVITE_I8,
    SYLVITE_I16,
    SYLVITE_I32,
    SYLVITE_I64,
    SYLVITE_U8,
    SYLVITE_U16,
    SYLVITE_U32,
    SYLVITE_U64,
    SYLVITE_BOOL
};

/* "bf16" and 2, say. NULL and 0 for a value that is no type. */
const char *sylvite_type_name(sylvite_type type);
size_t sylvite_type_bytes(sylvite_type type);

/* A call on host memory runs the CPU variant. All of a call's tensors lie in the same kind. */
typedef int32_t sylvite_memory;
enum { SYLVITE_DEVICE = 1, SYLVITE_HOST = 2 };

enum { SYLVITE_MAX_RANK = 8 };

/* A strided view. The outermost dimension comes first. Strides count elements, and may be 0 or negative. */
typedef struct sylvite_tensor {
    size_t struct_size;
    void *data;
    sylvite_type type;
    sylvite_memory memory;
    int32_t rank;
    int64_t shape[SYLVITE_MAX_RANK];
    int64_t strides[SYLVITE_MAX_RANK];
} sylvite_tensor;

/* A row-major tensor with no gaps. */
sylvite_tensor sylvite_dense(const void *data, sylvite_type type, sylvite_memory memory, int32_t rank,
                             const int64_t *shape);
/* The same elements, with the last two dimensions exchanged. */
sylvite_tensor sylvite_transposed(const sylvite_tensor *tensor);

/* All that the choice of a variant may know about a GPU. */
typedef struct sylvite_device {
    size_t struct_size;
    int32_t sm; /* 90 for compute capability 9.0 */
    int32_t multiprocessors;
    int32_t shared_bytes; /* The most that a block may have. */
    char name[128];
} sylvite_device;

/* Describes the GPU with this CUDA ordinal. It makes no context. */
sylvite_status sylvite_get_device(int32_t ordinal, sylvite_device *device);

/* One generator, compiled for one set of types. */
typedef struct sylvite_pipeline sylvite_pipeline;

typedef struct sylvite_choice {
    size_t struct_size;
    const sylvite_pipeline *pipeline;
    size_t scratch_bytes; /* A workspace this large would hold all that the call needs. */
    char variant[256];    /* "cpu", "" if there was nothing to do, or each kernel's, joined by "+". */
    char reason[4096];
} sylvite_choice;

typedef struct sylvite_options {
    size_t struct_size;
    void *stream;                  /* A CUstream or cudaStream_t. */
    const char *variant;           /* Forces a variant by name. */
    sylvite_choice *choice;        /* Receives what was chosen, and why. */
    const sylvite_device *dry_run; /* Checks and chooses for this GPU, but touches no data and needs no driver. */
    void *workspace;               /* Device memory for scratch. What does not fit is allocated. */
    size_t workspace_bytes;
    bool batch_invariant; /* A row's bits then depend neither on how many rows there are, nor on the others. */
    /* If set, scratch that is allocated comes from here, during the call and on its thread. It gives device memory at
     * any alignment, or NULL. The memory is the caller's again for whatever follows the call on `stream`. */
    void *(*allocate)(size_t bytes, void *allocate_data);
    void *allocate_data;
} sylvite_options;

/* Receives a line for each launch. NULL restores the default: standard error if SYLVITE_LOG=1, else silence.
 * It may be called from any thread, one at a time, and must not call Sylvite. */
void sylvite_set_log(void (*log)(const char *line, void *user_data), void *user_data);

typedef struct sylvite_variant {
    size_t struct_size;
    const char *name;         /* "sm_90a.128x256x64_s4_c2x1" */
    const char *func;         /* The Halide Func that it computes. */
    const char *architecture; /* "sm_90a" */
    const char *instruction;  /* Its matrix opcode, such as "HGMMA", or "". */
    int32_t threads, shared_bytes, code_bytes;
    bool is_untested; /* It is chosen only if SYLVITE_ENABLE_UNTESTED=1. See docs/gpus.md. */
} sylvite_variant;

const char *sylvite_pipeline_name(const sylvite_pipeline *pipeline);
int32_t sylvite_variant_count(const sylvite_pipeline *pipeline);
sylvite_status sylvite_get_variant(const sylvite_pipeline *pipeline, int32_t index, sylvite_variant *variant);

#ifdef __cplusplus
}
#endif
