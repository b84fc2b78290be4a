// The kinds of call that the tools know by name.
#pragma once
#include "tools/check/product.h"
#include "tools/check/rows.h"
#include "tools/common/arguments.h"
#include "tools/common/shapes.h"

namespace sylvite::tools {

/// The product of this mode and shape, with the command line's --layout and --out.
oracle::Product product_in_mode(const std::string &mode, const Shape &shape, const CommandLine &line);

/// Likewise for a row operation, with --type.
oracle::RowCase rows_in_mode(const std::string &mode, const Shape &shape, const CommandLine &line);

bool is_row_mode(const std::string &mode);
/// All the modes, for a help text.
std::string list_modes();

} // namespace sylvite::tools
