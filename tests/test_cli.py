import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

from attrlib import cli, lqr, results
from attrlib.lqr.plants import S1, corrupt

DATA = corrupt(S1.simulate(12, 60), [4], "sign flip", 1)
COLUMNS = ["--states", "x*", "--inputs", "u"]


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    for k, (x, u) in enumerate(zip(DATA.states, DATA.inputs, strict=True)):
        table = pd.DataFrame({"time": np.arange(61) / 10, "x1": x[:, 0], "x2": x[:, 1], "u": [*u[:, 0], 0]})
        table.to_csv(f"logs/{k:02}.csv", index=False)
    return tmp_path / "logs"


def test_the_table_and_the_sentences(capsys):
    assert cli.main(["audit", "logs/*.csv", *COLUMNS, "--Q", "2,0;0,1", "--R", "0.1", "--csv", "t.csv"]) == 0
    table, text = pd.read_csv("t.csv"), " ".join(capsys.readouterr().out.split())
    np.testing.assert_allclose(
        table.cost_effect.drop(4), lqr.loo_cost(lqr.fit(DATA.without(4)), [2, 1], 0.1), atol=1e-9
    )
    assert table.trajectory[table.suspect].tolist() == ["04.csv 0.0-6.0s"]
    assert text.startswith(
        "Verdict: Left out as broken: 1 of 12 runs (04.csv 0.0-6.0s). One linear model fits"
    )
    assert "04.csv 0.0-6.0s, u from 0 to 6 s: the wrong sign" in text
    assert "Q = diag(2, 1), R = diag(0.1) and Sigma0 = diag(1, 1)" in text


@pytest.mark.parametrize(
    ("name", "load"),
    [("m.json", lambda p: json.loads(p.read_text())), ("m.npz", np.load), ("m.mat", loadmat)],
)
def test_the_saved_model_leaves_out_suspects(logs, name, load):
    assert cli.main(["audit", "logs", *COLUMNS, "--Q", "1", "--R", "1", "--model", name]) == 0
    saved, model = load(logs.parent / name), lqr.fit(DATA.without(4))
    np.testing.assert_allclose(saved["A"], model.A, atol=1e-10)
    np.testing.assert_allclose(saved["K"], lqr.design(model.A, model.B, 1, 1).K)
    np.testing.assert_allclose(np.ravel(saved["x0"]), model.operating_point[0], atol=1e-10)
    assert np.ravel(saved["dt"]) == [0.1] and list(saved["left_out"]) == ["04.csv 0.0-6.0s"]


def test_reference_logs_are_held_out_and_blame_the_fault():
    assert cli.main(["audit", "logs", *COLUMNS, "--reference", "logs/1*.csv", "--csv", "t.csv"]) == 0
    table = pd.read_csv("t.csv")
    assert len(table) == 10 and table.reference_effect.idxmin() == 4


def test_a_lone_log_is_cut_up(capsys):
    assert cli.main(["audit", "logs/00.csv", *COLUMNS]) == 0
    assert "Cut the one run into 6 segments" in capsys.readouterr().out


def test_names_stay_text_in_the_page_and_the_spreadsheet(logs):
    (logs / "04.csv").rename(logs / "=1+1 &amp; $x^$.csv")
    for path in logs.iterdir():
        path.write_text(path.read_text().replace("x1", "x<script>$^$"))
    assert cli.main(["audit", "logs", *COLUMNS, "--html", "r.html", "--csv", "t.csv"]) == 0
    page = (logs.parent / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page and "=1+1 &amp;amp;" in page
    assert page.count("src=") == page.count('src="data:image/png') > 5
    assert pd.read_csv("t.csv").trajectory.iloc[-1].startswith("'=1+1")


def test_a_table_written_among_the_logs_is_not_read_as_one():
    for _ in range(2):
        assert cli.main(["audit", "logs", *COLUMNS, "--csv", "logs/t.csv"]) == 0
    assert len(pd.read_csv("logs/t.csv")) == 12


@pytest.mark.parametrize(("old", "new"), [("\n0.1,", "\n0.1,about "), ("x1,x2", "y1,y2")])
def test_a_broken_log_that_the_shell_makes_the_output_is_kept(logs, capsys, old, new):
    first, *rest = sorted(logs.iterdir())
    first.write_text(text := first.read_text().replace(old, new))
    assert cli.main(["audit", *COLUMNS, "--csv", str(first), *map(str, rest)]) == 2
    assert "would be overwritten" in capsys.readouterr().err and first.read_text() == text


def test_earlier_outputs_are_replaced(logs):
    command = ["audit", "logs", *COLUMNS, "--csv", "t.csv", "--model", "m.json"]
    (logs.parent / "t.csv").touch()
    assert cli.main(command) == cli.main([*command, "--exclude", "04.csv"]) == 0
    assert len(pd.read_csv("t.csv")) == 11


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["logs", "--csv", "logs/00.csv"], "would be overwritten"),
        (["--csv", "logs/00.csv", "logs/01.csv", "logs/02.csv"], "would be overwritten"),
        (["logs", "--html", "nowhere/r.html"], "Cannot write"),
        (["logs", "--Q", "1,2,3"], "Q has shape (3,)"),
        (["logs", "--R=-1"], "R is indefinite"),
        (["logs", "--time", "clock"], "In 00.csv, no column clock"),
        (["absent"], "Found no logs at absent"),
    ],
)
def test_bad_input_prints_one_message_and_loses_nothing(logs, capsys, arguments, message):
    before = (logs / "00.csv").read_bytes()
    assert cli.main(["audit", *arguments, *COLUMNS]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and (logs / "00.csv").read_bytes() == before


def test_the_audit_imports_nothing_heavy():
    code = "import sys; from attrlib import cli; cli.main(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code, "audit", "logs", *COLUMNS], capture_output=True, check=True
    )
    loaded = set(output.stdout.decode(errors="replace").splitlines()[-1].split())
    assert "pandas" in loaded and not loaded & {"torch", "matplotlib", "gymnasium", "scipy.stats"}


def test_reproduce_gives_the_stored_results(capsys):
    assert cli.main(["reproduce", "lqr_accuracy", "--out", "fresh", "--jobs", "1"]) == 0
    pd.testing.assert_frame_equal(
        results.load("lqr_accuracy", "fresh"), results.load("lqr_accuracy"), rtol=1e-4
    )
    assert cli.main(["reproduce", "nonsense"]) == 2 and "lqr_accuracy" in capsys.readouterr().err


def test_ctrl_c_prints_nothing(monkeypatch, capsys, interruptible):
    monkeypatch.setattr(lqr, "examine", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    assert cli.main(["audit", "logs", *COLUMNS]) == 130 and capsys.readouterr() == ("", "")


def saved_gain(*words):
    assert cli.main([*words, "--model", "m.json"]) == 0
    return json.loads(Path("m.json").read_text())["K"]


def test_the_reports_commands_can_be_pasted(capsys):
    assert cli.main(["audit", "logs", *COLUMNS]) == 0
    lines = capsys.readouterr().out.splitlines()
    keep, save = (shlex.split(line)[1:] for line in lines if line.startswith("    attrlib audit"))
    assert cli.main(save) == 0
    saved = json.loads(Path("gain.json").read_text())["K"]
    np.testing.assert_allclose(saved, saved_gain("audit", "logs", *COLUMNS, "--exclude", "04.csv"))
    model = lqr.fit(DATA)
    weights = np.split(1 / np.diag(model.spread[1]), [2])
    for words in (keep, ["audit", "logs", *COLUMNS, "--keep", "logs/04.csv"]):
        gain = saved_gain(*words, "--lags", "0", "--delay", "0")
        np.testing.assert_allclose(gain, lqr.design(model.A, model.B, *weights).K)
    assert "Kept in the model, though suspect: 04.csv" in capsys.readouterr().out


def test_lags_delay_and_disturbances_are_named_in_the_saved_model():
    saved_gain(
        "audit",
        "logs",
        "--states",
        "x1",
        "--inputs",
        "u",
        "--disturbances",
        "x2",
        "--lags",
        "1",
        "--delay",
        "2",
    )
    saved = json.loads(Path("m.json").read_text())
    assert saved["states"] == ["x1", "x1[-1]", "u[-1]", "u[-2]", "u[-3]"]
    assert saved["disturbances"] == ["x2", "x2[-1]"] and np.shape(saved["K"]) == (1, 5)
    A, B, E, c, x, u, d = (np.array(saved[key]) for key in ("A", "B", "E", "c", "x0", "u0", "d0"))
    np.testing.assert_allclose(A @ x + B @ u + E @ d + c, x, atol=1e-10)


@pytest.mark.parametrize(("ours", "theirs"), [("x1 (m)", "x1 (mm)"), ("x1_rad", "x1_deg")])
def test_a_reference_in_other_units_is_refused(logs, capsys, ours, theirs):
    for path in logs.iterdir():
        path.write_text(path.read_text().replace("x1", theirs if path.name[0] == "1" else ours))
    assert cli.main(["audit", "logs", *COLUMNS, "--reference", "logs/1*.csv"]) == 2
    assert f"The logs give {ours} in" in capsys.readouterr().err


@pytest.mark.parametrize(
    "option", [("--csv", "t.csv"), ("--html", "r.html"), ("--model", "m.json"), ("--model", "m.npz")]
)
def test_a_full_disk_leaves_the_last_output_whole(monkeypatch, option):
    def fill(path, content):
        with path.open("wb") as file:
            file.write(content[:10])
        raise OSError("No space left on device")

    Path(option[1]).write_text(last := "trajectory,samples,residual,")
    monkeypatch.setattr(Path, "write_bytes", fill)
    assert cli.main(["audit", "logs", *COLUMNS, *option]) == 2
    assert Path(option[1]).read_text() == last and {path.name for path in Path().iterdir()} == {
        "logs",
        option[1],
    }


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf8(logs):
    name = os.fsdecode(b"logs/caf\xe9.csv")
    (logs / "04.csv").rename(name)
    saved_gain("audit", *map(str, logs.iterdir()), *COLUMNS, "--csv", "t.csv", "--html", "r.html")
    assert pd.read_csv("t.csv").query("suspect").trajectory.tolist() == [r"caf\xe9.csv 0.0-6.0s"]
    assert cli.main(["audit", "logs", *COLUMNS, "--exclude", name]) == 0


def test_outputs_of_the_first_release_open_and_keep_their_keys(logs):
    """Version 0.1.0 wrote them from these logs, with --exclude 04.csv."""
    released = Path(__file__).parent / "lqr" / "diagnostics"
    old, table = (
        json.loads((released / "model-0.1.0.json").read_text()),
        pd.read_csv(released / "table-0.1.0.csv"),
    )
    shutil.copy(
        released / "table-0.1.0.csv", logs / "t.csv"
    )  # known as a table, and so neither read nor kept
    saved_gain("audit", "logs", *COLUMNS, "--exclude", "04.csv", "--csv", "logs/t.csv")
    new = json.loads(Path("m.json").read_text())
    for key, value in old.items():
        assert new[key] == value or np.allclose(new[key], value)
    assert np.isfinite(lqr.gain_cost(S1, old["K"], old["Q"], old["R"], old["Sigma0"]))
    now = pd.read_csv(logs / "t.csv").iloc[:, : table.shape[1]]
    pd.testing.assert_frame_equal(now.drop(columns="drift"), table.drop(columns="drift"), rtol=1e-4)
