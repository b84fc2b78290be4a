# shellcheck shell=bash
# Sourced by the other scripts: fetches what is missing into build/deps, and configures build/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
deps=$PWD/build/deps

say() { printf '\n== %s\n' "$*"; }

# Installs scripts/$1 into the environment $2, unless that very file has been installed already. The rest goes to pip.
install_wheels() {
    local environment=$deps/${2:-python}
    cmp -s "scripts/$1" "$deps/$1" && return
    say "Fetching the packages in scripts/$1"
    if [ ! -x "$environment/bin/pip" ]; then
        python3 -m venv --clear "$environment" || { echo "Python's venv module is needed (python3-venv)." >&2; exit 1; }
    fi
    "$environment/bin/pip" install --disable-pip-version-check --no-compile --requirement "scripts/$1" "${@:3}"
    cp "scripts/$1" "$deps/$1"
}

# An installed CUDA 13, else NVIDIA's wheels. SYLVITE_FETCH_CUDA=1 takes the wheels in any case.
find_cuda() {
    local nvcc
    for nvcc in "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" "$(command -v nvcc || true)"; do
        if [ -z "${SYLVITE_FETCH_CUDA:-}" ] && [ -x "$nvcc" ] && [[ $("$nvcc" --version) == *"release 13."* ]]; then
            cuda=$(dirname "$(dirname "$(realpath "$nvcc")")")
            return
        fi
    done
    say "No CUDA 13 toolkit is in use, so NVIDIA's wheels stand in"
    install_wheels requirements-cuda.txt
    cuda=$site_packages/nvidia/cu13
}

# Puts version $2 of the C++ library $1 into $deps/$1. Without micromamba, CMake takes an installed copy or fetches its source.
fetch_library() {
    if ! compgen -G "$deps/$1/conda-meta/$1-$2-*.json" > /dev/null && command -v micromamba > /dev/null; then
        say "Fetching $1"
        micromamba create --yes --quiet --no-deps --prefix "$deps/$1" --channel conda-forge "$1=$2"
    fi
}

# The build reads only PyTorch's headers. It has an environment of its own, where CMake won't find its parts of CUDA.
fetch_torch() { install_wheels requirements-torch.txt torch --no-deps; }
fetch_catch2() { fetch_library catch2 3.5.4; }
fetch_json() { fetch_library nlohmann_json 3.12.0; }

# The arguments go to CMake.
configure() {
    say "Configuring"
    cmake -S . -B build -G Ninja -DCUDAToolkit_ROOT="$cuda" \
        -DCMAKE_PREFIX_PATH="$site_packages/halide;$site_packages/nvidia/cu13;$deps/catch2;$deps/nlohmann_json" \
        -DHalide_DIR="$(echo "$site_packages"/halide/lib*/cmake/Halide)" \
        -DHalideHelpers_DIR="$(echo "$site_packages"/halide/lib*/cmake/HalideHelpers)" "$@"
}

build() {
    say "Building"
    cmake --build build --parallel "$(nproc)" "$@"
}

# Without this, pip would only say that it finds no such version.
require_halide_wheel() {
    python3 - << 'END'
import platform, sys, sysconfig

library, version = platform.libc_ver()
here = f"{platform.system()} {platform.machine()}, {library or 'no glibc'} {version}, Python {platform.python_version()}"
is_served = platform.machine() == "x86_64" and library == "glibc" and (3, 10) <= sys.version_info < (3, 14)
if not is_served or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        f"This is {here}, but these scripts need Halide's wheel: x86-64 Linux with glibc, and a python3 from 3.10 to "
        "3.13 that is not free-threaded. With a Halide 21 of your own, use CMake directly; see docs/gpus.md."
    )
END
}

[ -x "$deps/python/bin/pip" ] || require_halide_wheel
mkdir -p "$deps"
install_wheels requirements.txt
PATH=$deps/python/bin:$PATH
site_packages=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
find_cuda
