"""Fits times that the cost model itself made, with other costs. SYLVITE_BUILD is the build's folder."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools/fit"))

from cost_model import HEADER, LIBRARY, Floats, Header, Model, Product

SCRIPT = Path(__file__).resolve().parents[2] / "tools/fit/fit_costs.py"
BUILT_LIBRARY = Path(os.environ.get("SYLVITE_BUILD", LIBRARY.parents[1])) / "lib" / LIBRARY.name


def survey_text(costs: Floats, problems: int, plans: int) -> str:
    """As the benchmark prints it, with 1% of noise, and without its end."""
    model, dice, lines = Model(BUILT_LIBRARY), random.Random(1), []
    for index in range(problems):
        sizes = [round(2 ** dice.uniform(0, 12)), 256 * dice.randint(3, 64), 256 * dice.randint(3, 48)]
        product = Product(sizes[0], sizes[1], sizes[2], ("bf16", "fp8-tensor")[index % 2])
        every = list(model.plans(product).items())
        timed = every[: plans // 2] + dice.sample(every[plans // 2 :], plans // 2)
        times = model.estimate(costs, np.array([number for _, number in timed]))
        for (name, _), time in zip(timed, times, strict=True):
            result = dict(zip("mnk", sizes, strict=True), microseconds=time * dice.gauss(1, 0.01))
            lines.append(json.dumps({"group": "", "mode": product.mode, "variant": name, "right": True} | result))
    return '{"device": "H0", "results": [\n' + ",\n".join(lines)


@pytest.fixture(scope="module")
def survey(tmp_path_factory: pytest.TempPathFactory) -> Path:
    present = Header(HEADER).values
    path = tmp_path_factory.mktemp("fit") / "survey.json"
    path.write_text(survey_text(present * np.random.default_rng(1).lognormal(0, 0.6, len(present)), 60, 16))
    return path


@pytest.fixture
def header(tmp_path: Path) -> Path:
    return Path(shutil.copy(HEADER, tmp_path))


def fit(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, SCRIPT, "--library", BUILT_LIBRARY, *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def mean_regrets(done: subprocess.CompletedProcess[str]) -> list[float]:
    """Present, fitted and, if there is one, held out."""
    assert done.returncode == 0, done.stderr
    cells = next(line for line in done.stdout.splitlines() if line.startswith("all ")).split()
    return [float(cell) for cell in cells[2:] if cell[0].isdigit()]


def test_the_header_has_the_costs_that_were_built() -> None:
    assert np.array_equal(Header(HEADER).values, Model(BUILT_LIBRARY).built_costs)


def test_a_fit_recovers_the_choices_and_writes_its_costs(survey: Path, header: Path) -> None:
    present, fitted, held_out = mean_regrets(fit(survey, "--header", header, "--write", "--steps", 25))
    assert fitted < min(present, 1.01) and held_out < 1.03
    assert mean_regrets(fit(survey, "--header", header, "--steps", 0)) == [fitted, fitted]
    assert header.read_text().count("//") == HEADER.read_text().count("//")


def test_a_strong_prior_holds_all_but_the_free_costs(survey: Path, header: Path) -> None:
    before = Header(header)
    mean_regrets(fit(survey, "--header", header, "--write", "--prior", 1e6, "--free", before.names[0], "--steps", 10))
    assert list(np.flatnonzero(~np.isclose(Header(header).values, before.values, rtol=0.01, atol=0))) == [0]


def test_surveys_may_be_several_cut_short_and_partly_wrong(survey: Path, tmp_path: Path) -> None:
    other = tmp_path / "other.json"
    other.write_text(survey.read_text().replace("sm_90a", "gone", 1).replace("true", "false", 3)[:-20])
    done = fit(survey, other, "--steps", 0)
    assert f"{2 * 60 * 16 - 4} times of 120 problems" in done.stdout and done.stderr.count("WRONG") == 3


def test_bad_input_is_refused(survey: Path, header: Path) -> None:
    header.write_text(header.read_text().replace("struct Costs {", "struct Costs {\n    double added = 1;"))
    for arguments, message in (
        ((header,), "is not the output of `sylvite-bench --json`"),
        ((survey, "--free", "lunch"), '--free names "lunch", but the costs are'),
        ((survey, "--held-out", 1), "--held-out is 1.0, but must be"),
        ((survey, "--header", header), "build the target sylvite_estimates again"),
    ):
        done = fit(*arguments)
        assert done.returncode == 2 and message in done.stderr
