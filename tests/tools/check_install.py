"""Installs Sylvite, moves the copy, and builds programs against it.

Usage: check_install.py CMAKE SOURCE_DIRECTORY BUILD_DIRECTORY [CMAKE_OPTION]...
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

C_PROGRAM = """
#include <sylvite/matmul.h>
#include <stdio.h>

static void print_choice(void) {
    const int64_t shape[] = {64, 64};
    const sylvite_tensor a = sylvite_dense(NULL, SYLVITE_BF16, SYLVITE_DEVICE, 2, shape);
    const sylvite_device device = {sizeof(device), 90, 132, 232448, ""};
    static sylvite_choice choice = {.struct_size = sizeof(choice)};
    const sylvite_options options = {.struct_size = sizeof(options), .choice = &choice, .dry_run = &device};
    if (sylvite_matmul(&a, &a, &a, &options) == SYLVITE_OK) puts(choice.variant);
}

int main(void) {
    print_choice();
    const uint16_t ones[] = {0x3f80, 0x3f80, 0x3f80, 0x3f80};
    const int64_t shape[] = {2, 2};
    float out[4] = {0};
    const sylvite_tensor a = sylvite_dense(ones, SYLVITE_BF16, SYLVITE_HOST, 2, shape);
    const sylvite_tensor product = sylvite_dense(out, SYLVITE_F32, SYLVITE_HOST, 2, shape);
    return sylvite_matmul(&a, &a, &product, NULL) == SYLVITE_OK && out[3] == 2 ? 0 : 1;
}
"""

C_PROJECT = """
cmake_minimum_required(VERSION 3.28)
project(User C)
find_package(Sylvite 0.1 REQUIRED)
add_executable(user main.c)
target_link_libraries(user PRIVATE Sylvite::sylvite)
sylvite_embed_tuning(user "my table.tuning")
"""

TUNED_VARIANT = "sm_80.128x128x32_s4_w2x2"
TABLE = f"""sylvite-tuning 1
# Text stays text: " \\ */ ${{X}} @X@ ;
sm_90x132 sylvite_matmul_bf16_bf16.out 64x64x64,b=transposed {TUNED_VARIANT} 1 2
end
"""


def run(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def check_c_program(cmake: str, prefix: Path, folder: Path) -> None:
    """It is told nothing of Halide or CUDA."""
    folder.mkdir()
    (folder / "main.c").write_text(C_PROGRAM)
    (folder / "CMakeLists.txt").write_text(C_PROJECT)
    (folder / "my table.tuning").write_text(TABLE)
    run(cmake, "-S", folder, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run(cmake, "--build", folder / "build")
    program = folder / "build/user"
    assert run(program).strip() == TUNED_VARIANT
    assert run(program, SYLVITE_TUNING=str(folder / "main.c")).startswith("sm_90a.")
    assert program.stat().st_size <= 5e6, program.stat().st_size
    libraries = run("ldd", program)
    assert not any(name in libraries for name in ("Halide", "nvrtc", "cuda")), libraries

    if shutil.which("pkg-config"):
        search = str(next(prefix.glob("lib*/pkgconfig")))
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "sylvite", PKG_CONFIG_PATH=search))
        run("gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", folder / "main.c", "-o", folder / "plain", *flags)
        assert run(folder / "plain", SYLVITE_TUNING=str(folder / "my table.tuning")).strip() == TUNED_VARIANT


def check_symbols(prefix: Path) -> None:
    """The application's own Halide runtime must neither be needed nor be replaced. Weak references do neither."""
    archives = [path for path in prefix.glob("lib*/*.a") if "backend" not in path.name and "generator" not in path.name]
    sizes = {path.stem: path.stat().st_size for path in archives}
    assert sizes.pop("libsylvite_attention") + sizes.pop("libsylvite_loss") <= 9e6
    assert sum(sizes.pop(f"libsylvite_{name}") for name in ("experts", "route", "grouped_mm")) <= 18e6
    assert sum(sizes.values()) <= 40e6
    symbols = {
        line.split()[-1]
        for line in run("nm", "--extern-only", *archives).splitlines()
        if " " in line and " w " not in line
    }
    assert "sylvite_matmul" in symbols
    assert not [name for name in symbols if name.startswith(("halide_", "_halide_", "cuda", "cuLaunch"))]


def check_old_toolkit(cmake: str, source: str, prefix: Path, folder: Path, options: tuple[str, ...]) -> None:
    for name, text in {
        "bin/fatbinary": "",
        "include/nvrtc.h": "",
        "include/cuda.h": "#define CUDA_VERSION 12080\n",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "bin/fatbinary").chmod(0o755)
    command = [cmake, "-S", f"{source}/examples", "-B", f"{folder}/build", f"-DCMAKE_PREFIX_PATH={prefix}", *options]
    command.append(f"-DSYLVITE_FATBINARY={folder}/bin/fatbinary")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "is 12.8, but Sylvite needs 13.0 or later" in " ".join(done.stderr.split()), done.stderr


def check_language_model(program: Path, folder: Path) -> None:
    sizes = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(sizes | {"model_type": "llama", "num_hidden_layers": 1}))
    command = [str(program), str(folder), "--random-weights", "--max-tokens=3"]
    assert len(subprocess.check_output(command, input="1 2 3", text=True).splitlines()) == 3


def main(cmake: str, source: str, build: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run(cmake, "--install", build, "--prefix", scratch / "first")
        prefix = (scratch / "first").rename(scratch / "moved")
        check_symbols(prefix)
        check_c_program(cmake, prefix, scratch / "user")
        check_old_toolkit(cmake, source, prefix, scratch / "old", options)

        examples = scratch / "examples"
        run(cmake, "-S", Path(source) / "examples", "-B", examples, f"-DCMAKE_PREFIX_PATH={prefix}", *options)
        run(cmake, "--build", examples)
        programs = sorted(path for path in examples.glob("0*") if path.is_file())
        assert len(programs) == len(list(Path(source).glob("examples/0*/main.cpp")))
        *programs, language_model = programs
        check_language_model(language_model, scratch)
        for program in programs:
            output = run(program)
            assert "(right)" in output, output


if __name__ == "__main__":
    main(*sys.argv[1:])
