#!/usr/bin/env bash
# Fetches what is missing, builds everything, and runs all the tests. Arguments go to CTest.
source "$(dirname "$0")/setup.sh"

fetch_catch2
fetch_json
fetch_torch
# What PyTorch and the tests need to run arrives during the build.
install_wheels requirements-python.txt torch > "$deps/torch.log" &
configure -USYLVITE_SMS -USYLVITE_PIPELINES -DSYLVITE_BUILD_TESTS=ON -DSYLVITE_BUILD_BENCH=ON \
    -DSYLVITE_TORCH_PYTHON="$deps/torch/bin/python"
build
say "Waiting for PyTorch; see $deps/torch.log"
wait $!
say "Testing"
ctest --test-dir build --output-on-failure --parallel "$(nproc)" "$@"
