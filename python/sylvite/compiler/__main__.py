"""Builds the generators of a Python file: for each, libNAME.a, NAME.h and the saved kernel NAME.sylvite."""

import argparse
import runpy
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

import halide as hl

from sylvite.compiler import BuildError, build
from sylvite.compiler._bridge import PACKAGE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m sylvite.compiler", description=__doc__, allow_abbrev=False)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("params", nargs="*", metavar="NAME=VALUE", help="a generator's, or autoscheduler.NAME=VALUE")
    parser.add_argument("-o", "--directory", type=Path, default=Path(), help="where the files go (here)")
    parser.add_argument("-g", "--generator", help="only the one of this name")
    parser.add_argument("--name", help="the library's, if it is not the generator's")
    parser.add_argument("--sms", help="such as 80,90a (this machine's GPUs, or else all)")
    parser.add_argument("--autoscheduler", help="(TensorCores, if the generator has no GPU schedule)")
    parser.add_argument("--require-tensor-cores", action="store_true", help="a product that misses them is an error")
    parser.add_argument("--cflags", action="store_true", help="only print what compiles a program with NAME.h")
    parser.add_argument("--libs", action="store_true", help="only print what links one, after libNAME.a")
    return parser


def _generators_in(file: Path) -> dict[str, Any]:
    sys.path.insert(0, str(file.absolute().parent))  # As if it were run.
    values = runpy.run_path(str(file), run_name="generators").values()
    classes = [value for value in values if isinstance(value, type) and hasattr(value, "_halide_registered_name")]
    return {each._halide_registered_name.rpartition(".")[2]: each for each in classes}


def main() -> None:
    parser = _parser()
    given = parser.parse_intermixed_args()
    if given.cflags or given.libs:
        libs = [f"{PACKAGE}/lib/libsylvite_runtime.a", "-lstdc++", "-lm", "-ldl", "-pthread"]
        return print(shlex.join([f"-I{PACKAGE}/include"] * given.cflags + libs * given.libs))
    if given.file is None or not given.file.is_file():
        parser.error(f"file is {given.file}, but must be a Python file that exists")
    for param in given.params:
        if "=" not in param:
            parser.error(f"the parameter {param} must have the form NAME=VALUE")

    generators = _generators_in(given.file)
    if not generators:
        parser.error(f"{given.file} has no class under @halide.generator()")
    if given.generator is not None and given.generator not in generators:
        parser.error(f"--generator is {given.generator}, but {given.file} has only {', '.join(generators)}")
    chosen = [generators[given.generator]] if given.generator else list(generators.values())
    if given.name is not None and len(chosen) > 1:
        parser.error(
            f"--name is for one library, but {given.file} has {', '.join(generators)}; choose with --generator"
        )

    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    for generator in chosen:
        try:
            library = build(
                generator,
                given.directory,
                name=given.name,
                sms=given.sms,
                params=dict(param.split("=", 1) for param in given.params),
                autoscheduler=given.autoscheduler,
                require_tensor_cores=given.require_tensor_cores,
            )
        except (BuildError, hl.HalideError, ValueError, OSError) as error:
            sys.exit(f"{given.file}: error: {error}")
        print(library.saved_kernel)


if __name__ == "__main__":
    main()
