#!/usr/bin/env bash
# Packs every test that needs a GPU, from a build with tests (build/, or the folder given), into its gpu-suite/.
# Take that folder to a machine with a Hopper GPU, and run `python3 gpu-suite/run_gpu_suite.py`.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
build=$(realpath "${1:-$scripts/../build}")
programs=(sylvite runtime_tests folds_tests losses_tests endurance_tests blackwell_on_hopper 08_language_model)

for file in "${programs[@]/#/bin/}" python/sylvite/libsylvite_torch.so; do
    [ -f "$build/$file" ] || { echo "$build/$file is missing; scripts/test.sh builds it." >&2; exit 1; }
done
source=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$build/CMakeCache.txt")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir "$stage/bin"
cp "${programs[@]/#/$build/bin/}" "$build"/bin/*.sylvite "$stage/bin"
(cd "$source" && cp -R --parents tests/python tests/blackwell/tcgen05_model.cuh examples lessons tools/bench pyproject.toml "$stage")
(cd "$build" && cp -RL --parents python/sylvite kernels/include "$stage")
# blackwell_on_hopper compiles these sources anew.
(cd "$build" && find kernels -path 'kernels/sm_1*.cu' -exec cp --parents -t "$stage" {} +)
strip "${programs[@]/#/$stage/bin/}" "$stage"/python/sylvite/*.so

# Each program holds the same compressed kernels. In one block, with a window that spans a program, xz stores them once.
mkdir -p "$build/gpu-suite"
archive=$build/gpu-suite/suite.tar.xz
tar -C "$stage" --exclude=__pycache__ --sort=name -c . |
    xz --threads=1 --lzma2=preset=0,mf=hc4,depth=1,nice=273,dict=128MiB > "$archive.part"
mv "$archive.part" "$archive"
cp "$scripts/run_gpu_suite.py" "$build/gpu-suite"
du -h "$archive"
