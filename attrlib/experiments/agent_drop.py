"""Natural falls in a Stable-Baselines3 agent's return: how much does each kind of removal win back?"""

import pandas as pd
lazy from stable_baselines3 import PPO
lazy from stable_baselines3.common.env_util import make_vec_env
lazy from stable_baselines3.common.evaluation import evaluate_policy

from attrlib import influence
from attrlib.experiments.agent_explain import TINY, unless_refused
from attrlib.experiments.experiment import Experiment
lazy from attrlib import sb3

ENV, AGENT, ROLLOUTS = "CartPole-v1", {"learning_rate": 1e-3, "n_steps": 256}, 40
EVERY, HORIZON = 2, 4  # rollouts between evaluations, and the most that a fall may take
GLANCE, EVALUATED = 16, 64  # episodes for a point of the curve, and for a verdict


def steepest_fall(curve: pd.Series, horizon: int) -> tuple[int, int]:
    """The two rollouts, at most `horizon` apart, between which the return fell most."""
    pairs = [(good, bad) for good in curve.index for bad in curve.index if 0 < bad - good <= horizon]
    return max(pairs, key=lambda pair: curve[pair[0]] - curve[pair[1]])


def investigate(seed: int, tiny: bool = False) -> pd.DataFrame:
    """A row for each source of the target: the mean return before the fall, and after each removal."""
    agent, rollouts = ({"n_steps": 64, "n_epochs": 1}, EVERY) if tiny else (AGENT, ROLLOUTS)
    model = PPO("MlpPolicy", ENV, seed=seed, device="cpu", **agent)
    whole = sb3.record(model, rollouts)

    def play(weights: dict, episodes: int = EVALUATED, seed: int = 1000) -> float:
        model.policy.load_state_dict(weights)
        envs = make_vec_env(ENV, episodes, seed=seed)
        return evaluate_policy(model, envs, episodes, deterministic=False)[0]  # type: ignore[return-value]

    curve = pd.Series({k: play(whole.state_dict(k), GLANCE, 0) for k in range(0, rollouts + 1, EVERY)})
    good, bad = steepest_fall(curve, HORIZON)
    run = whole.window(good, bad - good)

    def explain(reference: int) -> pd.DataFrame:
        report = sb3.explain(model, run, reference=reference, **TINY if tiny else {})
        assert report.repair is not None
        harmful = report.table.query("confirmed and effect < 0").index
        without = influence.replay(run, ~run.occurrences.episode.isin(harmful))
        row = {"harmful": len(harmful), "harmful episodes": play(without), **report.repair.table["return"]}
        return pd.DataFrame([row | {"offered": report.repaired is not None}])

    sources = {"last good": 0, "fallen": -1}
    rows = [unless_refused(explain, reference=k).assign(target=name) for name, k in sources.items()]
    return pd.concat(rows).assign(
        good=good, bad=bad, episodes=len(run.episodes), peak=play(run.state_dict(0))
    )


EXPERIMENT = Experiment(
    cells=[{"seed": seed} for seed in range(11, 17)],
    run=investigate,
    settings={
        "env": ENV,
        "agent": AGENT,
        "rollouts": ROLLOUTS,
        "every": EVERY,
        "horizon": HORIZON,
        "evaluated": (GLANCE, EVALUATED),
    },
    miniature=[{"seed": 0, "tiny": True}],
)
