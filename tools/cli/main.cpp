#include "abi/text.h"
#include "tools/cli/commands.h"
#include "tools/common/modes.h"

#include <algorithm>
#include <iostream>
#include <span>

namespace sylvite::cli {
namespace {

constexpr const char *usage = R"(Usage: sylvite COMMAND [OPTION]...

  info                   this build, and the GPUs here
  kernels [TEXT]         the built variants whose pipeline or name holds TEXT
  explain MxNxK | RxC    which variant would run, and why; needs no GPU
      --mode MODE            what to compute (bf16)
      --sm SM                for a GPU such as 80, 89 or 90 (the one here, else 90)
      --multiprocessors N    with this many multiprocessors
      --layout A,B           how the operands are stored: mk or km, and nk or kn (mk,nk)
      --out TYPE             the output's type
      --type TYPE            the input's type, for rows
      --misalign             move every pointer by one element
      --batch-invariant      in that mode
      --table FILE           following this tuning table
  tune [MxNxK | RxC]...  times the variants on this GPU, checks their results, and adds the quickest to a table
      --shapes FILE          a list of shapes
      --mode A,B             what to compute (bf16); --layout, --out and --type are as above
      --table FILE           the table (sylvite.tuning)
      --resume               skip what the table already has
      --candidates N         how many variants to time for each (48)
      --rounds N             how often to time each (8)
  selftest [TEXT]        checks variants against float64: on the GPU if there is one, and on the CPU
      --cases N              calls for each variant (4)
      --untested             only those that are off by default
      --timeout SECONDS      stop if a variant takes longer (30, and 2 for each case)
      --shard I --shards N   only every Nth variant, from number I

Modes:
)";

int run(int argc, char **argv) {
    const std::map<std::string, int (*)(int, char **)> commands = {
        {"info", info}, {"kernels", kernels}, {"explain", explain}, {"tune", tune}, {"selftest", selftest}};
    const auto asks_for_help = [](std::string_view word) { return word == "--help" || word == "-h"; };
    if (argc < 2 || std::ranges::any_of(std::span(argv, argc), asks_for_help) || std::string_view(argv[1]) == "help") {
        (argc < 2 ? std::cerr : std::cout) << usage << tools::list_modes() << '\n';
        return argc < 2 ? 2 : 0;
    }
    if (std::string_view(argv[1]) == "--version") {
        std::cout << "sylvite " << sylvite_version() << '\n';
        return 0;
    }
    if (!commands.contains(argv[1]))
        throw std::invalid_argument(concat("\"", argv[1], "\" is not a command; see --help"));
    return commands.at(argv[1])(argc - 1, argv + 1);
}

} // namespace
} // namespace sylvite::cli

int main(int argc, char **argv) {
    return sylvite::tools::run_tool("sylvite", sylvite::cli::run, argc, argv);
}
