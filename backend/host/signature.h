// What callers may know of a library's arguments beyond their types: the outputs' shapes, and which bytes are FP8.
#pragma once
#include "abi/pipeline.h"
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

struct OutputShapes {
    std::map<std::string, std::string> formulas; // By the output's name, as abi::ArgumentInfo::shape.
    std::vector<abi::EqualSizes> equal_sizes;
    std::vector<std::string> gaps; // A sentence for each size that does not follow from the inputs.
};

/// A size is what the generator declares, or else that of the first input that the same variable indexes, alone.
OutputShapes infer_output_shapes(const Pipeline &pipeline, const std::vector<Parameter> &inputs);

/// By an argument's name: "e4m3" or "e5m2", if the pipeline decodes or encodes it as that and nothing else.
std::map<std::string, std::string> fp8_formats(const Pipeline &pipeline);

} // namespace sylvite::backend
