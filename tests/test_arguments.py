"""Each argument of each public function of lqr, metrics and viz, given each of many wrong values."""

import inspect
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from attrlib import lqr, metrics, viz
from attrlib.lqr import plants
from attrlib.results.curves import Interval
from attrlib.viz import button, control, rl, selection, tables

PLANT, AX = plants.S1, Figure().subplots()
DATA = PLANT.simulate(5)
MODEL, AUDIT = lqr.fit(DATA), lqr.examine(DATA)
DESIGN, PAIR = {"model": MODEL, "Q": 1, "R": 1}, {"estimate": [1, 2, 4], "truth": [1, 3, 2]}
RUNS = {"starts": np.ones((2, 2)), "inputs": np.ones((2, 9, 1))}
CELLS = pd.DataFrame({"x": [1, 2, 3], "y": 1, "direction": 0, "action": 2})
BANDS = pd.DataFrame({"method": "lif", "env_steps": [1, 2], "mean": 1.0, "error": 0.1})
#: A right call of each function.
CALLS = {
    lqr.Trajectories: {"states": DATA.states, "inputs": DATA.inputs},
    DATA.without: {"runs": 1},
    lqr.read_logs: {"paths": "log.csv", "states": "x1,x2", "inputs": "u"},
    lqr.fit: {"data": DATA},
    MODEL.loss: {"test": DATA},
    lqr.design: {"A": PLANT.A, "B": PLANT.B, "Q": 1, "R": 1},
    lqr.gain_cost: {"plant": PLANT, "K": [[1, 1]], "Q": 1, "R": 1},
    **dict.fromkeys([lqr.loo_loss, lqr.if1, lqr.if1_bound], {"model": MODEL, "test": DATA}),
    **dict.fromkeys([lqr.cost, lqr.loo_cost, lqr.if2, lqr.if2_bound], DESIGN),
    **dict.fromkeys([lqr.audit, lqr.examine], {"data": DATA}),
    **dict.fromkeys([lqr.findings, lqr.summary], {"audit": AUDIT}),
    **dict.fromkeys([lqr.save_model, lqr.save_table], {"audit": AUDIT, "path": "saved"}),
    DATA.lagged: {"lags": 1},
    AUDIT.forecast: {"run": 0},
    control.forecast: {"audit": AUDIT, "run": 0, "state": 0, "ax": AX},
    control.poles: {"audit": AUDIT, "ax": AX},
    control.step: {"audit": AUDIT, "state": 0, "source": 0, "ax": AX},
    lqr.coverage: {"model": MODEL},
    lqr.expected_fall: DESIGN | RUNS,
    plants.Plant: {"A": PLANT.A, "B": PLANT.B},
    PLANT.simulate: {},
    PLANT.respond: RUNS,
    plants.random_plant: {"n": 2, "m": 1},
    plants.two_link_arm: {"reach": 0.1, "runs": 2, "steps": 2},
    plants.corrupt: {"data": DATA, "runs": [0], "fault": "delay", "size": 1},
    plants.fault_size: {"plant": PLANT, "data": DATA, "runs": [0], "fault": "delay", "shift": 0.1},
    **dict.fromkeys([metrics.pearson, metrics.spearman, metrics.relative_error, metrics.slope], PAIR),
    metrics.auroc: {"scores": [1, 2, 3], "labels": [0, 1, 1]},
    metrics.bootstrap: {"statistic": np.mean, "arrays": [1, 2, 3], "resamples": 5},
    viz.scatter: PAIR | {"method": "IF1", "ax": AX},
    viz.Slider: {"draw": lambda horizon: Figure(), "alt": "Nothing", "horizon": [1]},
    button.Button: {"work": print, "label": "Go", "note": "No kernel", "horizon": [1]},
    control.runs: {"values": [1, 2, 3], "marked": [0, 1, 0], "ax": AX},
    control.residuals: {"point": [1, 2, 3], "error": [0, 1, 0], "ax": AX},
    rl.room: {"ax": AX},
    rl.transitions: {"table": CELLS, "scores": [1, 2, 3], "ax": AX},
    rl.heat: {"table": CELLS, "values": [1, 2, 3], "label": "score", "ax": AX},
    selection.learning_curves: {"bands": BANDS, "ax": AX},
    selection.grid: {"gains": pd.DataFrame({0.1: [1.0]}, index=[2]), "ax": AX},
    selection.dropped_scores: {"scores": [1, 2, 3], "kept": [True, False, True], "ax": AX},
    tables.bracket: {"interval": Interval(1, 0, 2, 5), "spec": ".1f"},
    tables.Table: {"rows": [{"wrong": 1}]},
}
NEVER_RIGHT = object()
ODD = [
    None,
    "wrong",
    -1,
    0,
    1.5,
    np.nan,
    np.inf,
    1j,
    [],
    [None],
    [[1, 2], [3]],
    np.ones((7, 5, 3)),
    {"wrong": 1},
    DATA,
    MODEL,
]


def call(function, arguments):
    arrays = [arguments.pop("statistic"), arguments.pop("arrays")] if function is metrics.bootstrap else []
    return function(*arrays, **arguments)


def test_every_public_function_is_tried():
    public = [getattr(lqr, name) for name in lqr.__all__] + [
        value for module in (metrics, plants) for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", "") == module.__name__
    ]  # fmt: skip
    assert {value for value in public if inspect.isfunction(value)} <= set(CALLS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)
def test_a_wrong_argument_is_refused_by_name(function, tmp_path, monkeypatch):
    """An odd value may be right for some arguments. Where it is not, our own message names the argument."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.hstack([DATA.states[0][1:], DATA.inputs[0]]), columns=["x1", "x2", "u"]).to_csv("log.csv")
    call(function, {**CALLS[function]})
    failures = []
    for name in {*inspect.signature(function).parameters, *CALLS[function]} - {"options"}:
        for value in [NEVER_RIGHT, *ODD]:
            try:
                call(function, CALLS[function] | {name: value})
                if value is NEVER_RIGHT:
                    failures.append(f"{name}: accepted")
            except Exception as error:
                frame = inspect.trace(0)[-1].frame
                ours = isinstance(error, ValueError) and frame.f_globals["__name__"].startswith("attrlib")
                named = re.search(rf"\b({name.removesuffix('s')}s?|wrong)\b", str(error))
                if not (ours and named):
                    failures.append(f"{name}={value!r:.20}: {error!r:.90}")
    plt.close("all")
    assert not failures, "\n".join(failures)
