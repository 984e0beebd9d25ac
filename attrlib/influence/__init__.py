"""Which occurrences made a policy better or worse? Positive means helpful, everywhere."""

from attrlib.influence.check import Check, check
from attrlib.influence.clipping import overshoot
from attrlib.influence.explain import explain
from attrlib.influence.recollection import recollect, recollect_effect, recollect_loo
from attrlib.influence.repair import Repair
from attrlib.influence.replay import replay, replay_effect, replay_loo
from attrlib.influence.report import Report
from attrlib.influence.sgdi import sgdi
from attrlib.influence.targets import Action, Probe, Utility
from attrlib.influence.totals import top_episodes, total
from attrlib.influence.tracin import local_tracin, tracin

__all__ = [
    "Action",
    "Check",
    "Probe",
    "Repair",
    "Report",
    "Utility",
    "check",
    "explain",
    "local_tracin",
    "overshoot",
    "recollect",
    "recollect_effect",
    "recollect_loo",
    "replay",
    "replay_effect",
    "replay_loo",
    "sgdi",
    "top_episodes",
    "total",
    "tracin",
]
