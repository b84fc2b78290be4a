"""Each lesson checks its own result against float64."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("halide")
LESSONS = sorted((Path(__file__).parents[2] / "lessons").glob("[0-9]*.py"))


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_with_no_warning(lesson, tmp_path):
    one_sm = {} if torch.cuda.is_available() else {"SYLVITE_SMS": "90a"}
    command = [sys.executable, "-W", "error::UserWarning:__main__", lesson]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | one_sm, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.glob("kernels/*.sylvite"))
