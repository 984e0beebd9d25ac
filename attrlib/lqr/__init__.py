"""Which logged runs made this LQR controller better or worse? Positive effects are helpful throughout."""

from attrlib.lqr import plants
from attrlib.lqr.bounds import if1_bound, if2_bound
from attrlib.lqr.costs import cost, gain_cost
from attrlib.lqr.data import Trajectories
from attrlib.lqr.diagnostics.audit import Audit, audit, examine
from attrlib.lqr.diagnostics.planning import coverage, expected_fall
from attrlib.lqr.diagnostics.printing import summary
from attrlib.lqr.diagnostics.report import findings
from attrlib.lqr.diagnostics.saving import save_model, save_table
from attrlib.lqr.exact import loo_cost, loo_loss
from attrlib.lqr.fit import Unidentifiable, fit
from attrlib.lqr.if1 import if1
from attrlib.lqr.if2 import if2
from attrlib.lqr.logs.read import read_logs
from attrlib.lqr.model import Model
from attrlib.lqr.riccati import Design, Unstabilisable, design

__all__ = [
    "Audit", "Design", "Model", "Trajectories", "Unidentifiable", "Unstabilisable", "audit", "cost",
    "coverage", "design", "examine", "expected_fall", "findings", "fit", "gain_cost", "if1", "if1_bound",
    "if2", "if2_bound", "loo_cost", "loo_loss", "plants", "read_logs", "save_model",
    "save_table", "summary",
]  # fmt: skip
