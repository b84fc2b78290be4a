#!/usr/bin/env bash
# Fetches what is missing, builds just what the first example needs, and runs it. Arguments go to CMake.
source "$(dirname "$0")/setup.sh"

# Without a GPU the example runs on the CPU, and sm_80 is the quickest to compile.
own_sm() {
    case $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2> /dev/null | head -n 1) in
    9.0) echo 90a ;;
    10.*) echo 100f ;;
    12.*) echo 120f ;;
    *) echo 80 ;;
    esac
}

[ -f build/CMakeCache.txt ] || set -- -DSYLVITE_BUILD_TESTS=OFF "-DSYLVITE_SMS=$(own_sm)" "$@"
# The benchmark would need a library that nothing here fetches.
grep -qs '^SYLVITE_BUILD_BENCH:' build/CMakeCache.txt || set -- -DSYLVITE_BUILD_BENCH=OFF "$@"
# A build of the whole library stays whole.
grep -qsxF 'SYLVITE_PIPELINES:STRING=.*' build/CMakeCache.txt || set -- "-DSYLVITE_PIPELINES=^matmul_bf16_bf16$" "$@"
configure "$@"
build --target 01_matmul
say "Running examples/01_matmul"
build/bin/01_matmul
say "scripts/build.sh builds the rest of the library, and its tools"
