"""Checks that includes between the top-level folders run one way."""

import re
import sys
from pathlib import Path

MAY_INCLUDE: dict[str, set[str]] = {
    "abi": set(),
    "planning": {"abi"},
    "runtime": {"abi", "planning"},
    "backend": {"abi", "planning"},
    "schedules": {"abi", "planning", "backend"},
    "compiler": {"abi", "planning", "backend", "schedules"},
    "generators": {"backend", "schedules"},
}


def main(root: Path) -> int:
    # A public header belongs to the layer that installs it.
    owners = {header.name: layer for layer in MAY_INCLUDE for header in (root / layer).glob("include/sylvite/*")}
    faults = []
    for layer, allowed in MAY_INCLUDE.items():
        sources = [path for path in (root / layer).rglob("*") if path.suffix in (".h", ".cpp", ".cuh")]
        assert sources, f"{layer} has no sources"
        for path in sources:
            for first, rest in re.findall(r'^#include ["<](\w+)/(.+?)[">]', path.read_text(), re.MULTILINE):
                used = owners.get(rest) if first == "sylvite" else first
                if used in {*MAY_INCLUDE, "tools", "tests"} - {layer, *allowed}:
                    faults.append(f"{path.relative_to(root)} includes {first}/{rest}")
    print("\n".join(faults))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
