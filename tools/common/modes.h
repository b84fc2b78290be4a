// The catalog's modes, as the command line gives them.
#pragma once
#include "tools/check/call.h"
#include "tools/common/arguments.h"
#include "tools/common/shapes.h"

namespace sylvite::tools {

/// The call of this mode and shape, on dense tensors, with the command line's --layout, --out, --type and --misalign.
oracle::AnyCall call_in_mode(const std::string &mode, const Shape &shape, const CommandLine &line);

/// Those of the file --shapes names, and then the operands.
std::vector<Shape> given_shapes(const CommandLine &line);

struct Run {
    Shape shape;
    std::string mode;
};
/// Each shape in each --mode that suits it. Bad arguments are refused here, before anything is timed.
std::vector<Run> runs_for(const std::vector<Shape> &shapes, const CommandLine &line);

/// For a dry run.
void call_on_imaginary_data(const Run &run, const CommandLine &line, const Options &options);

bool is_row_mode(const std::string &mode);
/// All the modes, for a help text.
std::string list_modes();

} // namespace sylvite::tools
