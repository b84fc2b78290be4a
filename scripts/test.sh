#!/usr/bin/env bash
# Fetches what is missing, builds everything, and runs all the tests. Arguments go to CTest.
source "$(dirname "$0")/setup.sh"

fetch_catch2
configure -DSYLVITE_BUILD_TESTS=ON
build
say "Testing"
ctest --test-dir build --output-on-failure --parallel "$(nproc)" "$@"
