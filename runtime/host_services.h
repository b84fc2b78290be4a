// The services for Halide's host code that other parts of the runtime build on.
#pragma once

struct halide_buffer_t;

extern "C" int sylvite_allocate_intermediate(void *user_context, halide_buffer_t *buffer);
