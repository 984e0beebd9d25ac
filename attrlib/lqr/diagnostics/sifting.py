"""From logs to the model that can be trusted: what is left out, which form is chosen, and the verdict."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from attrlib.lqr.data import Array, Mask, Trajectories
from attrlib.lqr.diagnostics import choice, signals
from attrlib.lqr.diagnostics.choice import Candidate
from attrlib.lqr.diagnostics.forecast import Predictor
from attrlib.lqr.diagnostics.held_out import MIN_RUNS
from attrlib.lqr.diagnostics.screen import CURVED, RESIDUAL_LIMIT, ROUGH, forecasts, one_step, screen
from attrlib.lqr.diagnostics.signals import Fault
from attrlib.lqr.fit import Unidentifiable, fit
from attrlib.lqr.model import Model
from attrlib.lqr.screening import Screening

MAX_ERROR = 0.6


class Form(NamedTuple):
    """The model that is chosen for the runs marked ``used``, and fitted to them.

    ``data`` holds every run, less the feedthrough ``D u``; ``everyone`` is the model with the moments of all
    of them. ``rivals`` are other models that the data leave plausible.
    """

    used: Mask
    D: Array
    data: Trajectories
    tried: list[Candidate]
    model: Model
    everyone: Model
    rivals: list[Predictor]


def _form(data: Trajectories, used: Mask, lags: int | None, delay: int | None) -> Form:
    def among(runs: Trajectories) -> Trajectories:
        return runs if used.all() else runs.without(~used)

    D = choice.feedthrough(among(data))
    data = choice.without_feedthrough(data, D)
    tried = choice.candidates(among(data), lags, delay)
    while True:
        lagged = data.lagged(tried[0].lags, tried[0].delay)
        try:
            model = fit(among(lagged))
        except Unidentifiable:  # the data may determine another candidate
            if not (tried := tried[1:]):
                raise
        else:
            everyone = model if used.all() else model.applied_to(lagged)
            return Form(used, D, data, tried, model, everyone, choice.rivals(data, tried))


def _outside(form: Form) -> Mask:
    """The runs that are, on the whole, far from where the model was fitted."""
    model = form.everyone
    reach = np.einsum("kii->k", model.moments[:, : model.p, : model.p]) / model.counts.clip(1)
    return reach > 2 * reach[form.used].max()


def _marked(data: Trajectories, faults: list[Fault]) -> Mask:
    return np.isin(range(len(data)), [fault.run for fault in faults if fault.whole])


def sift(
    logs: Trajectories, lags: int | None, delay: int | None, keep: Mask
) -> tuple[list[Fault], Form, Screening]:
    """Find the faults, and then choose, fit and judge the model without them.

    The runs are judged by the model that forecasts them best, whatever ``lags`` and ``delay`` ask for. Those
    in ``keep`` then go in as they were logged.
    """
    plain, moving = signals.inspect(logs)
    if (_marked(logs, plain) | ~moving).all():  # nothing would be left to set the standard
        plain = [fault for fault in plain if not fault.whole]
    data, evident = signals.mended(logs, plain), _marked(logs, plain)
    first = form = screened = _form(data, ~evident, None, None)
    found = screen(form.data, form.everyone, ~evident, moving)
    # A fault can sway the choice towards a model that hides it. So choose again without the likely ones.
    worst = found.residual == found.residual[~evident].max(initial=0 if found.rough else RESIDUAL_LIMIT)
    doubted = (_marked(logs, found.faults) | worst) & ~evident
    if doubted.any() and (~evident).sum() >= MIN_RUNS:
        with suppress(Unidentifiable):
            form = _form(data, ~evident & ~doubted, None, None)
            if first.tried[0][:2] != form.tried[0][:2] or first.D.any() != form.D.any():
                found, screened = screen(form.data, form.everyone, ~evident, moving), form
    broken = evident | _marked(logs, found.faults)
    if (form.used == broken).any():
        form = first if (first.used != broken).all() else _form(data, ~broken, None, None)
    # A repair says more than the symptoms that it removes.
    explained = _marked(logs, found.faults) & evident
    faults = sorted(
        [*found.faults, *(f for f in plain if not explained[f.run])],
        key=lambda f: (f.run, not f.whole, f.first),
    )

    used, ahead, sample = ~broken | keep, found.ahead, found.sample
    if keep.any() or lags is not None or delay is not None:
        asked = _form(signals.mended(logs, [f for f in plain if not keep[f.run]]), used, lags, delay)
        form = asked._replace(rivals=asked.rivals + form.rivals)
    judges = used & moving & (form.everyone.counts > 0)
    # The verdict is on the model that is saved.
    if form is not screened or broken.any() or (found.core != judges).any():
        ahead = forecasts(form.data, form.everyone, judges, judges)
        sample = one_step(form.data, form.model, ahead.predictor, judges)
    variance = np.diag(form.model.spread[1])[: logs.n]
    error = np.sqrt(np.nanmean(ahead.last[judges], axis=0) / variance)
    bent = error.max() > ROUGH and (sample.curvature.max() > CURVED or found.uneven)
    return (
        faults,
        form,
        Screening(
            fits=bool(not bent and error.max() <= MAX_ERROR),
            coloured=bool(np.abs(sample.memory).max() > 0.1 + 3 / np.sqrt(len(sample.errors))),
            horizon=ahead.horizon,
            error=error,
            curvature=sample.curvature,
            memory=sample.memory,
            residual=found.residual,
            drift=found.ahead.drift,
            suspect=np.isin(range(len(logs)), [fault.run for fault in faults]),
            nonlinear=found.nonlinear & ~broken,
            outside=broken & _outside(form),
            points=sample.points,
            errors=sample.errors,
        ),
    )
