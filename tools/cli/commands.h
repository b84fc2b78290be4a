// The commands of the `sylvite` tool. Each takes its own arguments, and returns the exit status.
#pragma once

namespace sylvite::cli {

int info(int argc, char **argv);
int kernels(int argc, char **argv);
int explain(int argc, char **argv);
int tune(int argc, char **argv);
int selftest(int argc, char **argv);

} // namespace sylvite::cli
