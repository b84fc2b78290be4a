#!/usr/bin/env bash
# Fetches what is missing, builds the library and its tools, and runs the first example. Arguments go to CMake.
source "$(dirname "$0")/setup.sh"

[ -f build/CMakeCache.txt ] || set -- -DSYLVITE_BUILD_TESTS=OFF "$@"
configure "$@"
build --target sylvite_cli sylvite_bench sylvite_generator_main sylvite_autoscheduler 01_matmul
say "Running examples/01_matmul"
build/bin/01_matmul
