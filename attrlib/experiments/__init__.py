"""The paper-scale experiments."""

import os
import pkgutil
from collections.abc import Iterable

from attrlib.experiments.experiment import Experiment
from attrlib.experiments.sweep import Outcome, sweep
from attrlib.files import as_path

# Name: where its Experiment is, and what it measures. A module is imported only to run, as most need torch.
TABLE = {
    "validation": ("validation:EXPERIMENT", "TracIn and SGDI against replay-LOO on MiniGrid"),
    "recollection": ("recollection:EXPERIMENT", "Replay against recollection, and utility against return"),
    "clip": ("clip:EXPERIMENT", "The LDS of TracIn and of SGDI on five kinds of run where the clip acts"),
    "soft_singles": ("soft_clip:SINGLES", "SGDI against single removals, with a soft or a hard clip"),
    "soft_learning": ("soft_clip:LEARNING", "Learning curves with a soft or a hard clip"),
    "agent_explain": ("agent_explain:REPORTS", "Whether sb3.explain's answers hold on independent data"),
    "agent_targets": ("agent_explain:TARGETS", "Whether two targets rank episodes alike at n_steps=256"),
    "agent_action": ("agent_action:EXPERIMENT", "Removing the records that taught an agent a fatal action"),
    "agent_drop": ("agent_drop:EXPERIMENT", "Natural falls in an agent's return, explained and repaired"),
    "agent_bugs": ("agent_bugs:EXPERIMENT", "SGDI against TD error at finding planted reward bugs"),
    "learning_rates": ("tuned:LEARNING_RATES", "Plain PPO over learning rates and epochs, on tuning seeds"),
    "iif_ratios": ("tuned:IIF_RATIOS", "IIF over discard ratios and learning rates, on tuning seeds"),
    "lif_comparison": ("lif_curves:COMPARISON", "LIF, IIF, unfiltered PPO and LIF with a local target"),
    "lif_controls": ("lif_curves:CONTROLS", "Two other ways to discard, tuned PPO and SB3's defaults"),
    "lif_grid": ("lif_curves:GRID", "LIF at 4 horizons by 4 discard ratios"),
    "lif_better": ("lif_curves:BETTER", "The default LIF, tuned IIF and tuned PPO, on three envs"),
    "lif_ablation": ("lif_ablation:EXPERIMENT", "The default LIF without each of its parts"),
    "lif_diagnosis": ("lif_diagnosis:EXPERIMENT", "Predicted, replayed and real gains in LIF's windows"),
    "lif_windows": ("lif_windows:EXPERIMENT", "Each window of LIF, with and without the refresh"),
    "lqr_accuracy": ("lqr_accuracy:EXPERIMENT", "IF1 and IF2 against exact leave-one-out"),
    "lqr_faults": ("lqr_faults:EXPERIMENT", "The audit's detection of planted faults, by kind and size"),
    "lqr_planted": ("lqr_audit:PLANTED", "The whole audit on random plants, with 14 kinds of fault"),
    "lqr_delays": ("lqr_audit:DELAYS", "The saved gain on the true plant, with delays of 0 to 5 steps"),
    "lqr_collection": ("lqr_collection:EXPERIMENT", "Active against random choice of the next run"),
}


def available() -> dict[str, str]:
    """Return each experiment's name and summary."""
    return {name: summary for name, (_, summary) in TABLE.items()}


def named(names: str | Iterable[str]) -> dict[str, Experiment]:
    """Import the named experiments, or all of them if there are no names."""
    chosen = list(names) if isinstance(names, Iterable) and not isinstance(names, str | bytes) else [names]
    if unknown := [name for name in chosen if not isinstance(name, str) or name not in TABLE]:
        raise ValueError(f"No experiment is called {unknown[0]!r}. Choose from: {', '.join(TABLE)}.")
    return {str(name): pkgutil.resolve_name(f"{__name__}.{TABLE[str(name)][0]}") for name in chosen or TABLE}


def reproduce(
    names: str | Iterable[str] = (),
    out: str | os.PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Outcome]:
    """Run the named experiments, or all of them, and write each to ``out/<name>.json``.

    ``out`` is ``reproduced`` in the working directory unless given, so that the results are really computed
    afresh and those that come with the package stay as they are; ``attrlib.results.load(name, out)`` reads
    them. To renew the stored ones, give ``out="attrlib/results"`` in a checkout.

    Cells that ``out`` already holds are kept, so an interrupted run goes on where it stopped, unless the
    settings or the code's answers have changed since. They run on ``jobs`` local cores (by default, all), or
    on the Dask cluster at ``scheduler``.
    """
    folder = as_path("out", "reproduced" if out is None else out)
    chosen = named(() if names is None else names)
    return [sweep(experiment, name, folder, jobs, scheduler) for name, experiment in chosen.items()]
