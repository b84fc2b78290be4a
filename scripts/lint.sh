#!/usr/bin/env bash
# Checks the format and style of every source file. It needs the build that scripts/test.sh makes.
source "$(dirname "$0")/setup.sh"
install_wheels requirements-lint.txt

say "Checking the format"
git ls-files -z '*.cpp' '*.h' '*.hpp' '*.cuh' | xargs -0 clang-format --dry-run --Werror
ruff format --check .
ruff check .
git ls-files -z '*.py' ':!tests/python' | xargs -0 mypy --python-executable "$deps/torch/bin/python"

say "Running clang-tidy"
# Clang can't read GCC's precompiled headers.
mkdir -p build/lint
sed -E 's/ -Winvalid-pch -include [^ ]+//' build/compile_commands.json > build/lint/compile_commands.json
# Sources that are compiled by folder are checked that way too, and the others one by one.
mapfile -t folders < <(grep -oP '"file": "\K[^"]+/Unity/[^"]+' build/lint/compile_commands.json |
    grep -vP '/tests_under_(?!thread.dir/Unity/unity_sanitized)') # The rest of those is checked already.
{
    printf '%s\n' "${folders[@]}"
    git ls-files '*.cpp' | sed "s|^|$PWD/|" | grep -vxFf <(grep -hoP '^#include "\K[^"]+' "${folders[@]}")
} | xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy -p build/lint --config-file=.clang-tidy --quiet --extra-arg=-w
