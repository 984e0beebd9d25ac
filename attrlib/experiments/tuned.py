"""The searches on seeds kept for tuning, and the arguments of `learning_curve` that each method was given.

`learning_rates` and `iif_ratios` chose the baselines' by the area under the curve. On MiniGrid, 4 times the
rate with 30 epochs had about the same area as the choice here, but ended in collapse, so it was passed over.
The default LIF was never tuned on CartPole, and takes plain PPO's settings there.
"""

from typing import Any

from attrlib.experiments.selection import ACROBOT, CARTPOLE, MINIGRID, curves

type Settings = dict[str, dict[str, Any]]

SEEDS = (100, 101, 102)
EPISODES = 10  # a rollout: enough to rank the areas under whole curves

LEARNING_RATES = curves(
    [
        {"env": env, "method": "unfiltered", "seed": seed}
        | {"rate": rate, "epochs": epochs, "episodes": EPISODES}
        for env, rates, counts in [  # multiples of the learning rate, and epochs
            (MINIGRID, (4, 8, 16), (5, 10, 30)),
            (ACROBOT, (0.5, 1, 2), (5, 10, 20)),
            (CARTPOLE, (1, 3, 10), (5, 10, 20)),
        ]
        for seed in SEEDS
        for rate in rates
        for epochs in counts
    ]
)
IIF_RATIOS = curves(
    [
        {"env": env, "method": "iif", "seed": seed, "discard": discard}
        | {"rate": rate, "epochs": epochs, "episodes": EPISODES}
        for env, starts in [
            (MINIGRID, ((4, 10), (8, 10))),
            (ACROBOT, ((0.5, 20), (1, 10))),
            (CARTPOLE, ((3, 20), (10, 5))),
        ]
        for seed in SEEDS
        for rate, epochs in starts
        for discard in (0.125, 0.25, 0.5)
    ]
)

PPO: Settings = {
    MINIGRID: {"rate": 8, "epochs": 10},
    ACROBOT: {"rate": 0.5, "epochs": 20},
    CARTPOLE: {"rate": 3, "epochs": 20},
}
IIF: Settings = {
    MINIGRID: {"discard": 0.125, "rate": 4, "epochs": 10},
    ACROBOT: {"discard": 0.5, "rate": 1, "epochs": 10},
    CARTPOLE: {"discard": 0.25, "rate": 3, "epochs": 20},
}
SLIDING: Settings = {
    MINIGRID: {"horizon": 3, "discard": 0.2, "rate": 16, "epochs": 20},
    ACROBOT: {"horizon": 3, "discard": 0.2, "rate": 1, "epochs": 10},
    CARTPOLE: {"horizon": 3, "discard": 0.2} | PPO[CARTPOLE],
}
