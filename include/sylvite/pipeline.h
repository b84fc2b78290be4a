/* Runs any pipeline, linked in or loaded from a saved kernel, with no header of its own. See docs/saved_kernels.md. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Opens a saved kernel, which is code: trust it as you would a shared library. It stays until the process ends, and
 * loading the same bytes again gives the same pipeline. */
sylvite_status sylvite_load_kernel(const char *path, const sylvite_pipeline **pipeline);

typedef int32_t sylvite_role;
enum { SYLVITE_ROLE_SCALAR = 1, SYLVITE_ROLE_INPUT = 2, SYLVITE_ROLE_OUTPUT = 3 };

typedef struct sylvite_parameter {
    size_t struct_size;
    const char *name;
    sylvite_role role;
    sylvite_type type; /* An FP8 type, if the formula decodes or encodes it as that alone. SYLVITE_U8 serves too. */
    int32_t rank;
} sylvite_parameter;

/* Scalars and inputs come first, in the generator's order, and then the outputs. */
int32_t sylvite_parameter_count(const sylvite_pipeline *pipeline);
sylvite_status sylvite_get_parameter(const sylvite_pipeline *pipeline, int32_t index, sylvite_parameter *parameter);

/* Describes the output that is parameter `index`, as a row-major tensor with no data yet. `inputs` has a tensor for
 * each parameter before the first output. */
sylvite_status sylvite_describe_output(const sylvite_pipeline *pipeline, const sylvite_tensor *const *inputs,
                                       int32_t input_count, int32_t index, sylvite_tensor *output);

/* `arguments` has a tensor for each parameter. That of a scalar has rank 0, and lies in host memory. */
sylvite_status sylvite_run(const sylvite_pipeline *pipeline, const sylvite_tensor *const *arguments, int32_t count,
                           const sylvite_options *options);

#ifdef __cplusplus
}
#endif
