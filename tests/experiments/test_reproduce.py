import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from attrlib import experiments, results
from attrlib.experiments.__main__ import main as vouch
from attrlib.experiments.experiment import Experiment

RELEASED = Path(__file__).parent / "released"  # what `attrlib reproduce lqr_collection` wrote in 0.1.0


@pytest.fixture(autouse=True)
def define(tmp_path, monkeypatch):
    """Make an experiment the only one. At first that is "squares"."""

    def define(experiment, name="squares"):
        monkeypatch.setattr(experiments, "TABLE", {name: ("sweep:ONLY", "Squares")})
        monkeypatch.setattr(sys.modules["attrlib.experiments.sweep"], "ONLY", experiment, raising=False)

    monkeypatch.setattr(results, "STORED", tmp_path / "stored")
    monkeypatch.chdir(tmp_path)
    define(squares())
    return define


def squares(scale=1.0):
    def run(n):
        return pd.DataFrame({"square": [scale * n * n]})

    return Experiment(run, [{"n": 3}, {"n": 4}], miniature=[{"n": 1}])


def renew():
    return experiments.reproduce(out=results.STORED, jobs=1)[0].computed


def test_the_default_is_to_compute_afresh_and_leave_the_stored_results(tmp_path):
    renew()
    stored = {path: path.stat().st_mtime_ns for path in results.STORED.rglob("*")}
    (outcome,) = experiments.reproduce(jobs=1)
    assert str(outcome) == f"{Path('reproduced/squares.json')}: 2 computed, 0 already finished"
    assert [path.name for path in outcome.folder.iterdir()] == ["squares.json"]
    assert stored == {path: path.stat().st_mtime_ns for path in results.STORED.rglob("*")}
    assert results.load("squares").to_dict("list") == {"n": [3, 4], "square": [9, 16]}


def test_a_change_to_the_code_alone_makes_results_stale_and_rounding_does_not(define):
    renew()
    define(squares(1 + 1e-5))
    assert renew() == 0
    define(squares(1.01))
    assert renew() == 2
    assert results.load("squares").square.tolist() == pytest.approx([9.09, 16.16])


def test_vouching_keeps_the_cells_that_are_not_dropped(define, capsys):
    renew()
    define(squares(2.0))
    with pytest.raises(SystemExit):
        vouch(["squares", "--drop", "n=5"])
    vouch(["squares", "--drop", "n=4"])
    assert "square of cell 0" in capsys.readouterr().out
    assert renew() == 1
    assert results.load("squares").square.tolist() == [9, 32]


@pytest.mark.parametrize("fault", ["missing", "damaged", "stale"])
def test_what_the_first_release_wrote_loads_and_resumes(define, tmp_path, fault):
    name = "lqr_collection"
    folder = shutil.copytree(RELEASED / name, tmp_path / "old" / name)
    paths = [folder / "index.json", *sorted(folder.glob("cell*"))]
    index, active, random = (json.loads(path.read_bytes()) for path in paths)
    assert results.load(name, "old").excess.tolist() == active["table"]["excess"] + random["table"]["excess"]
    assert results.settings(name, "old") == index["settings"]
    assert active["hardware"] in results.provenance(name, "old")

    paths[2].unlink()
    if fault != "missing":
        paths[2].write_text('{"cell": ' if fault == "damaged" else json.dumps(random | {"settings": {}}))
    with pytest.raises(ValueError, match="Only 1 of the 2 cells"):
        results.load(name, "old")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    table, cells = pd.DataFrame({"excess": [-1.0]}), index["cells"]
    define(Experiment(lambda strategy: table, cells, index["settings"], miniature=cells), name)
    assert experiments.reproduce(out="old", jobs=1)[0][1:3] == (1, 1)
    assert results.load(name, "old").excess.tolist() == [*active["table"]["excess"], -1]
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: experiments.reproduce(["squares", "cubes"]), "'cubes'. Choose from: squares"),
        (lambda: experiments.reproduce(3), "called 3"),
        (lambda: experiments.reproduce([["squares"]]), "Choose from"),
        (lambda: experiments.reproduce(out=3), "out must be a path"),
        (lambda: experiments.reproduce(jobs="2"), "jobs must be"),
        (lambda: experiments.reproduce(jobs=1.5), "jobs must be"),
        (lambda: experiments.reproduce(scheduler=8786), "scheduler must be"),
        (lambda: results.load("cubes"), "'cubes'.*Found: squares"),
        (lambda: results.load(["squares"]), "No results called"),
        (lambda: results.load("squares", "nowhere"), "in nowhere. Found: none"),
        (lambda: results.load("squares", partial="no"), "partial must be"),
        (lambda: results.settings("squares", 3), "folder must be a path"),
        (lambda: results.provenance(None), "No results called None"),
        (lambda: results.speed(None), "path must be a path"),
        (lambda: results.speed("nowhere"), "nowhere is not a file"),
        (lambda: results.speed("stored/squares.json"), "squares.json is not a file"),
    ],
)
def test_wrong_arguments_are_named_before_any_work(call, message):
    renew()
    with pytest.raises(ValueError, match=message):
        call()
    assert not Path("reproduced").exists()


def test_listing_reading_and_plotting_need_no_torch():
    code = "from attrlib import experiments, metrics, results, viz; experiments.available(); import sys; "
    assert subprocess.run([sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"]).returncode == 0
