#!/usr/bin/env bash
# Fetches what is missing, builds the library and its tools, and runs the first example. Arguments go to CMake:
# -USYLVITE_SMS builds for every GPU.
source "$(dirname "$0")/setup.sh"

# Each architecture adds minutes, so a first build has only sm_80, whose PTX runs anywhere, and this machine's.
own_sm() {
    case $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2> /dev/null | head -n 1) in
    8.*) echo 89 ;;
    10.*) echo 100f ;;
    12.*) echo 120f ;;
    *) echo 90a ;;
    esac
}

[ -f build/CMakeCache.txt ] || set -- -DSYLVITE_BUILD_TESTS=OFF "-DSYLVITE_SMS=80;$(own_sm)" "$@"
configure "$@"
build --target sylvite_cli sylvite_bench sylvite_generator_main sylvite_autoscheduler 01_matmul
say "Running examples/01_matmul"
build/bin/01_matmul
