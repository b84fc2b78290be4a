"""Reads what `sylvite-bench --json` printed."""

import contextlib
import json
from pathlib import Path
from typing import Any


def read_run(path: Path) -> dict[str, Any]:
    """Of a run that was cut short, it keeps every whole result."""
    text = path.read_text(errors="replace")
    without_last_line = text.rstrip().rpartition("\n")[0]
    for candidate in (text, *(part.rstrip(",\n") + "]}" for part in (text, without_last_line))):
        with contextlib.suppress(json.JSONDecodeError):
            run = json.loads(candidate)
            if isinstance(run, dict) and isinstance(run.get("results"), list):
                return run
    raise ValueError(f"{path} is not the output of `sylvite-bench --json`")
