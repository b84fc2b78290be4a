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

/// Those of the file --shapes names, and then the operands.
std::vector<Shape> given_shapes(const CommandLine &line);

struct Run {
    Shape shape;
    std::string mode;
};
/// Each shape in each --mode that suits it. Bad arguments are refused here, before anything is timed.
std::vector<Run> runs_for(const std::vector<Shape> &shapes, const CommandLine &line);

/// For a dry run. It heeds --misalign too.
void call_on_imaginary_data(const Run &run, const CommandLine &line, const Options &options);

bool is_row_mode(const std::string &mode);
/// All the modes, for a help text.
std::string list_modes();

} // namespace sylvite::tools
