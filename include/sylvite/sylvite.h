/* The whole C API of the shipped kernels. */
#pragma once
#include <sylvite/attention.h>
#include <sylvite/experts.h>
#include <sylvite/four_bit.h>
#include <sylvite/gated_linear.h>
#include <sylvite/gated_linear_quantize.h>
#include <sylvite/grouped_mm.h>
#include <sylvite/linear.h>
#include <sylvite/loss.h>
#include <sylvite/matmul.h>
#include <sylvite/norm.h>
#include <sylvite/pipeline.h>
#include <sylvite/quantize.h>
#include <sylvite/reduce.h>
#include <sylvite/runtime.h>
#include <sylvite/scaled_mm.h>
#include <sylvite/softmax.h>
#include <sylvite/tuning.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The shipped pipelines, from 0 until NULL. Calling this links them all. */
const sylvite_pipeline *sylvite_shipped_pipeline(int32_t index);

#ifdef __cplusplus
}
#endif
