"""What `explain` found, as tables, as sentences and as a page."""

import os
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from attrlib.files import as_path, replacing
from attrlib.influence.repair import OURS, Repair
from attrlib.influence.totals import total
from attrlib.ppo import Buffer
from attrlib.ppo.observations import each, parts
from attrlib.training import Run
lazy from attrlib.viz import explanation_page

PICTURES = 6  # of each confirmed episode


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The answer of `explain`. Print it, save it as a page, or make it the last line of a notebook's cell."""

    run: Run
    by: Any
    """`"episode"`, `"record"` or `"rollout"`."""
    scores: np.ndarray
    """The score of each occurrence, from `sgdi`."""
    table: pd.DataFrame
    """The shortlist, from the most helpful `effect` down, with `score`, `low`, `high` and `confirmed`."""
    noise: pd.DataFrame
    """The standard error of each effect, from the `replays` and from the `target`'s data."""
    pairs: int
    unseen: bool
    repair: Repair | None
    """What removing the worst records did to the return, if returns were evaluated."""
    draw: Callable[[Any], ArrayLike] | None

    @property
    def repaired(self) -> dict[str, Tensor] | None:
        """The state dict of a policy that played better on fresh episodes, or `None`."""
        return self.repair.weights if self.repair else None

    def steps(self, index: int) -> pd.DataFrame:
        """The records of one episode, rollout or record, in order, with their `score` and any `action`."""
        records = total(self.run, self.scores)
        rows = records[(records.index if self.by == "record" else records[self.by]) == index]
        if rows.empty:
            raise ValueError(f"The run has no {self.by} {index!r}. Take one from report.table.index.")
        actions = [self._item(row, "actions", "action") for row in rows.itertuples()]
        if actions[0] is None:
            return rows
        return rows.assign(action=[a.item() if a.size == 1 else a.ravel() for a in actions])

    def save_html(self, path: str | os.PathLike) -> None:
        """Write one page that needs no other file. A write that fails leaves `path` as it was."""
        path = as_path("path", path)
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}. Name a file, in a folder that exists.")
        with replacing(path) as draft:
            draft.write_text(explanation_page.document(self._repr_html_()), encoding="utf-8")

    def __repr__(self) -> str:
        blocks = [self._findings(), _readable(self.table).to_string()]
        if self.repair:
            blocks += [self._offer(self.repair), _readable(self.repair.table).to_string()]
        blocks[::2] = [textwrap.fill(text, 80) for text in blocks[::2]]
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        cases = []
        for index, row in self.table[self.table.confirmed].iterrows():
            steps = self.steps(index)
            weightiest = np.sort(np.argsort(-steps.score.abs().to_numpy())[:PICTURES]).tolist()
            pictures = {step: self._picture(next(steps.iloc[[step]].itertuples())) for step in weightiest}
            title = f"{self._name(index)} {'helped' if row.effect > 0 else 'harmed'}"
            cases.append(
                (title[0].upper() + title[1:], steps, {k: x for k, x in pictures.items() if x is not None})
            )
        return explanation_page.section(
            self._findings(),
            _readable(self.table),
            total(self.run, self.scores, self.by).join(self.table[["effect", "confirmed"]]),
            self.run.episodes,
            (self._offer(self.repair), _readable(self.repair.table)) if self.repair else None,
            cases,
        )

    def _findings(self) -> str:
        table, by = self.table, self.by
        judge = "on held-out target data" if self.unseen else "on the same target"
        text = (
            f"Scored {_many(len(total(self.run, self.scores, by)), by)}, and tested {len(table)}: training "
            f"was replayed {self.pairs} times without each, and measured {judge}. "
        )
        helped, harmed = (table.index[table.confirmed & (sign * table.effect > 0)] for sign in (1, -1))
        if not table.confirmed.any():
            return f"{text}No effect could be confirmed. {self._advice()}"
        text += f"Confirmed at the 99% level: {len(helped)} helped the target, and {len(harmed)} harmed it."
        if len(helped):
            text += f" The most helpful is {self._name(helped[0])}."
        if len(harmed):
            text += f" The most harmful is {self._name(harmed[-1])}."
        return text + " Effects are in the target's units, and not in those of return." * ("return" in table)

    def _advice(self) -> str:
        if not self.noise.any(axis=None):
            return "No removal changed the target: choose one that this stretch of training moves."
        if self.noise.target.mean() > self.noise.replays.mean():
            return "The target's data are the main noise: collect more steps for it."
        larger = ', remove more at once with by="episode"' if self.by == "record" else ""
        return (
            f"The replays are the main noise: record a shorter window{larger}, or try pairs={4 * self.pairs}."
        )

    @staticmethod
    def _offer(repair: Repair) -> str:
        before, after = repair.table["return"]["nothing"], repair.table.loc[OURS]
        text = (
            f"Replayed without the worst {after.share:.0%} of the records, the policy's mean return on "
            f"{repair.episodes:,} fresh episodes went from {_number(before)} to {_number(after['return'])}. "
        )
        if repair.weights is None:
            return f"{text}That is no clear gain, so no repaired policy is offered."
        text += "That gain holds at the 95% level, and report.repaired has the weights."
        if (best := repair.table["return"].idxmax()) != OURS:
            text += f' But the rule "{best}" did better still, with no scores.'
        return text

    def _name(self, index: int) -> str:
        row = self.table.loc[index]
        facts = [f"env {row.env}, up to time step {row.timestep:,}"] if "timestep" in row else []
        facts += [f"return {_return(row)}"] if pd.notna(row.get("return")) else []
        return f"{self.by} {index}" + f" ({', '.join(facts)})" * bool(facts)

    def _item(self, row: Any, *names: str) -> Any:
        """One record's entry in the first of these columns that its buffer has."""
        buffer = self.run.buffers[row.rollout]
        columns = vars(buffer) if isinstance(buffer, Buffer) else buffer
        found = [columns[name] for name in names if name in columns]
        return each(lambda x: np.asarray(x[row.record]), found[0]) if found else None

    def _picture(self, row: Any) -> np.ndarray | None:
        observation = self._item(row, "observations", "observation", "obs")
        if observation is None:
            return None
        if self.draw:
            return np.asarray(self.draw(observation))
        return next((x for x in parts(observation) if x.dtype == np.uint8 and x.ndim == 3), None)


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _return(row: pd.Series) -> str:
    """An episode that outlasts the run would otherwise look like a failure."""
    return _number(row["return"]) + " so far" * (not row.get("finished", True))


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    """The table as text, narrow enough for a terminal, and with what matters most on the left for a phone."""
    if "return" in table:
        table = table.assign(**{"return": table.apply(_return, axis=1)})
    table = table.drop(columns=["env", "finished", "record", "rollout"], errors="ignore")
    first = [name for name in ("confirmed", "effect", "gain", "low", "high", "score") if name in table]
    signed = table[first].drop(columns="confirmed", errors="ignore")
    # One number of decimals for all, so that their sizes can be compared at a glance.
    decimals = max(0, 2 - int(np.floor(np.log10(signed.abs().max(axis=None) or 1))))
    text = table.astype(object)
    for name, column in table.items():
        if name == "share":
            text[name] = column.map("{:.0%}".format)
        elif name == "confirmed":
            text[name] = column.map({True: "yes", False: "no"})
        elif name in signed:
            text[name] = column.map((f"{{:+.{decimals}f}}" if decimals <= 6 else "{:+.1e}").format)
        elif column.dtype.kind == "f":
            text[name] = column.map(_number)
    order = [*first, *table.columns.drop(first)] if "confirmed" in table else table.columns
    return text[order].rename_axis(index=None, columns=table.index.name or "record")
