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
git ls-files -z '*.cpp' | xargs -0 -n 1 -P "$(nproc)" clang-tidy -p build/lint --quiet --extra-arg=-w
