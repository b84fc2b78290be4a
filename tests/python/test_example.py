import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/05_pytorch_model/compare.py"


def test_a_real_model_agrees_with_its_original(device):
    done = subprocess.run([sys.executable, EXAMPLE, "--device", device], capture_output=True, text=True, timeout=600)
    if "can't load" in done.stderr:
        pytest.skip("the model can't be downloaded")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "FP8" in done.stdout
