import dataclasses
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from attrlib import results
from attrlib.experiments.experiment import Experiment
from attrlib.experiments.sweep import sweep
from attrlib.results import storage


def experiment(seeds=(0, 1, 2), fail=None, **settings):
    def run(seed):  # a closure travels to the workers by value
        if seed == fail:
            raise ZeroDivisionError("this cell is broken")
        facts = {
            "pid": os.getpid(),
            "threads": max(pool["num_threads"] for pool in threadpool_info()),
            "worker": multiprocessing.parent_process() is not None,
        }
        return pd.DataFrame({"draw": np.random.default_rng(seed).random(2)} | facts)

    return Experiment(run, [{"seed": seed} for seed in seeds], settings)


def check_draws(folder, seeds=(0, 1, 2)):
    table = results.load("draws", folder)
    assert list(table.seed) == [seed for seed in seeds for _ in range(2)]
    assert list(table.draw) == [x for seed in seeds for x in np.random.default_rng(seed).random(2)]
    assert set(table.threads) == {1}
    return table


def test_cells_run_in_worker_processes(tmp_path):
    assert sweep(experiment(), "draws", tmp_path, jobs=2).computed == 3
    table = check_draws(tmp_path)
    assert table.worker.all() and os.getpid() not in set(table.pid)


def test_one_job_leaves_the_callers_threads_as_they_were(tmp_path):
    with threadpool_limits(2):
        before = threadpool_info()
        sweep(experiment(), "draws", tmp_path, jobs=1)
        assert threadpool_info() == before
    check_draws(tmp_path)


def test_a_cell_records_how_it_was_made(tmp_path):
    sweep(experiment(rate=np.float64(0.5)), "draws", tmp_path, jobs=1)
    record = json.loads((tmp_path / "draws.json").read_bytes())["records"][1]
    assert record["cell"] == {"seed": 1}
    assert record["versions"]["numpy"] == np.__version__
    assert record["hardware"] in results.provenance("draws", tmp_path)
    assert results.settings("draws", tmp_path) == {"rate": 0.5}


def test_only_new_or_stale_cells_are_computed(tmp_path):
    Config = dataclasses.make_dataclass("Config", ["layers"])
    sweep(experiment(config=Config((8, 8))), "draws", tmp_path, jobs=1)
    assert sweep(experiment(config=Config((8, 8))), "draws", tmp_path, jobs=1).computed == 0
    assert sweep(experiment((3, 1, 0), config=Config((8, 8))), "draws", tmp_path, jobs=1)[1:3] == (1, 2)
    check_draws(tmp_path, (3, 1, 0))
    assert sweep(experiment(config=Config((8, 4))), "draws", tmp_path, jobs=1).computed == 3


def test_a_broken_cell_costs_no_others_and_its_stale_result_is_not_read(tmp_path):
    sweep(experiment(rate=1), "draws", tmp_path, jobs=1)
    with pytest.raises(RuntimeError, match="(?s)1 of 3 cells failed.*this cell is broken"):
        sweep(experiment(fail=0, rate=2), "draws", tmp_path, jobs=1)
    with pytest.raises(ValueError, match="Only 2 of the 3 cells"):
        results.load("draws", tmp_path)
    assert set(results.load("draws", tmp_path, partial=True).seed) == {1, 2}


def test_stale_results_stay_until_a_cell_replaces_them(tmp_path):
    sweep(experiment(rate=1), "draws", tmp_path, jobs=1)
    with pytest.raises(RuntimeError):
        sweep(experiment((0,), fail=0, rate=2), "draws", tmp_path, jobs=1)
    assert results.settings("draws", tmp_path) == {"rate": 1}
    check_draws(tmp_path)


@pytest.mark.parametrize("content", ['{"cells": ', "[]", '{"mine": 1}'])
def test_a_file_that_is_not_ours_is_named_and_left(tmp_path, content):
    (tmp_path / "draws.json").write_text(content)
    with pytest.raises(ValueError, match="draws.json cannot be read"):
        sweep(experiment(), "draws", tmp_path, jobs=1)
    assert (tmp_path / "draws.json").read_text() == content


HANGING = """
import sys, time, pathlib, pandas as pd
from attrlib.experiments.sweep import Experiment, sweep
def run(seed):
    time.sleep(600 if seed == 1 else 0)
    return pd.DataFrame({"first_attempt": [True]})
sweep(Experiment(run, [{"seed": seed} for seed in range(4)]), "draws", pathlib.Path(sys.argv[1]), jobs=2)
"""


def eventually(condition):
    deadline = time.monotonic() + 100
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_killing_a_sweep_ends_its_workers_and_loses_only_the_cell_in_flight(tmp_path, stop, interruptible):
    child, workers = psutil.Popen([sys.executable, "-c", HANGING, tmp_path], stderr=subprocess.DEVNULL), []
    try:
        assert eventually(lambda: storage.names(tmp_path))
        assert eventually(lambda: len(storage.read("draws", tmp_path)["records"]) == 3)
        workers = child.children(recursive=True)
        child.send_signal(signal.Signals[stop])
        assert len(workers) >= 2 and eventually(lambda: all(map(ended, [child, *workers])))
    finally:
        for process in [child, *workers]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        child.wait()
    cells = [{"seed": seed} for seed in range(4)]
    sweep(Experiment(lambda seed: pd.DataFrame({"first_attempt": [False]}), cells), "draws", tmp_path, jobs=1)
    assert list(results.load("draws", tmp_path).first_attempt) == [True, False, True, True]


def test_cells_run_on_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster:
        sweep(experiment(), "draws", tmp_path, scheduler=cluster.scheduler_address)
        assert set(check_draws(tmp_path).pid) == {worker.pid for worker in cluster.workers.values()}
        assert sweep(experiment(), "draws", tmp_path, scheduler=cluster.scheduler_address).computed == 0


@given(st.lists(st.tuples(st.floats(), st.sampled_from(["NA", "", "1", "é,\n"])), min_size=1), st.text())
def test_any_table_comes_back_exactly(tmp_path_factory, rows, label):
    table, folder = pd.DataFrame(rows, columns=["x", "text"]), tmp_path_factory.mktemp("results")
    sweep(Experiment(lambda **_: table, [{"label": label, "shape": (1, 2)}]), "any", folder, jobs=1)
    loaded = results.load("any", folder)
    pd.testing.assert_frame_equal(loaded[["x", "text"]], table, check_exact=True)
    assert (loaded.label[0], loaded["shape"][0]) == (label, [1, 2])


def test_bad_input_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="Cannot write to .* --out"):
        sweep(experiment(), "draws", tmp_path / "file")
    with pytest.raises(ValueError, match="jobs must be a whole number"):
        sweep(experiment(), "draws", tmp_path, jobs=0)
    with pytest.raises(ValueError, match="no cell twice"):
        experiment((0, 0))
    with pytest.raises(ValueError, match="cannot be stored"):
        experiment(loss=len).start()
