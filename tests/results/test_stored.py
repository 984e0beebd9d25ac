"""The stored results are whole, and today's code would give them. CONTRIBUTING.md says what to do if not."""

import pytest

from attrlib import experiments, results
from attrlib.experiments.experiment import change
from attrlib.results import storage


@pytest.mark.parametrize("name", storage.names(results.STORED))
def test_stored_results_are_complete_and_fresh(name):
    stored, today = storage.read(name, results.STORED), experiments.named(name)[name].start()
    assert stored["miniature"], "Give the experiment a miniature."
    assert not change(stored, today), f"Run `attrlib reproduce {name} --out attrlib/results`."
    assert [record["cell"] for record in stored["records"]] == stored["cells"] == today["cells"]
    assert (results.STORED / f"{name}.json").stat().st_size < 1e6


def test_every_line_of_the_table_is_an_experiment():
    assert all(experiment.cells for experiment in experiments.named(()).values())
