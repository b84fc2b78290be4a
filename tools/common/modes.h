// The kinds of matrix product that the tools know by name.
#pragma once
#include "tools/check/product.h"
#include "tools/common/arguments.h"
#include "tools/common/shapes.h"

namespace sylvite::tools {

/// The product of this mode and shape, with the command line's --layout and --out.
oracle::Product product_in_mode(const std::string &mode, const Shape &shape, const CommandLine &line);

std::vector<std::string> product_modes();

} // namespace sylvite::tools
