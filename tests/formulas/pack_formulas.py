"""Packs what run_formulas.py needs on a machine that has a GPU, CUDA, a C++ compiler and numpy, but no Halide."""

import argparse
import hashlib
import lzma
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from draw_formula import draw_formula, seed_range
from formula_kit import GENERATORS, RUNTIME, BuildFailure, Kit

HERE = Path(__file__).parent


def compress(source: Path, target: Path, preset: int) -> None:
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": preset}]
    target.write_bytes(lzma.compress(source.read_bytes(), filters=filters))


def packed_halide(kit: Kit) -> Path:
    """It takes minutes to compress, so the result stays in the user's cache."""
    libraries = subprocess.run(["ldd", kit.folder / GENERATORS], capture_output=True, text=True, check=True).stdout
    name, path = re.findall(r"(libHalide\S*) => (\S+)", libraries)[0]
    packed = (
        Path.home() / ".cache/sylvite-formulas" / hashlib.sha256(Path(path).read_bytes()).hexdigest() / f"{name}.xz"
    )
    if not packed.exists():
        packed.parent.mkdir(parents=True, exist_ok=True)
        compress(Path(path), packed.with_suffix(".part"), preset=3)
        packed.with_suffix(".part").rename(packed)
    return packed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="to write, replacing an earlier pack")
    parser.add_argument("--kit", type=Path, default=Path("build/formulas/many"))
    parser.add_argument("--built", nargs="+", type=seed_range, help="build these seeds here, and pack only them")
    parser.add_argument("--sms", default="80,90a", help="for --built")
    options = parser.parse_args()
    kit, folder = Kit(options.kit.absolute()), options.folder
    if not (kit.folder / GENERATORS).exists():
        parser.error(f"{kit.folder} has no {GENERATORS}; build the target formulas_many")
    if (folder / f"{RUNTIME}.xz").exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        parser.error(f"{folder} holds files, but must be empty or an earlier pack")

    shutil.copytree(kit.folder / "include", folder / "include")
    compress(kit.folder / RUNTIME, folder / f"{RUNTIME}.xz", preset=1)
    for path in (*HERE.glob("*.py"), HERE / "../../tools/forms/generated_library.py", kit.folder / "seeds.txt"):
        shutil.copy(path, folder)
    if options.built:
        seeds = [seed for each in options.built for seed in each]
        with tempfile.TemporaryDirectory() as work:
            for seed in seeds:
                try:
                    library = kit.build(draw_formula(seed), options.sms.split(","), Path(work), timeout=600)
                except BuildFailure as error:
                    sys.exit(f"{seed}: {error}")
                compress(library, folder / f"{library.name}.xz", preset=1)
        (folder / "seeds.txt").write_text(" ".join(map(str, seeds)))
    else:
        compress(kit.folder / GENERATORS, folder / f"{GENERATORS}.xz", preset=1)
        shutil.copy(packed_halide(kit), folder)
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"{size / 2**20:.1f} MiB. On the GPU's machine: python3 {folder.name}/run_formulas.py")
    return 0


if __name__ == "__main__":
    sys.exit(main())
