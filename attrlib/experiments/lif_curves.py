"""LIF's learning curves beside its baselines, on seeds that played no part in tuning."""

from attrlib.experiments import tuned
from attrlib.experiments.selection import BUDGETS, CARTPOLE, MINIGRID, PAPER_DISCARD, PRESETS, curves

COMPARISON = curves(  # the RL paper's Figures 3 and 4
    [
        {"env": env, "method": method, "seed": seed, "horizon": horizon, "discard": discard}
        for seed in range(8)
        for env in PRESETS
        for method, horizon, discard in [
            ("unfiltered", 0, 0.0),
            ("iif", 0, 0.125),
            ("lif", 5, PAPER_DISCARD[env]),
            ("lif_local", 5, PAPER_DISCARD[env]),
        ]
        if method != "lif_local" or env == MINIGRID
    ]
)
CONTROLS = curves(  # as many occurrences dropped by other rules, and PPO as it is usually run
    [
        {"env": env, "method": method, "seed": seed} | settings
        for seed in range(5)
        for env in PRESETS
        for method, settings in [
            ("random", {"horizon": 5, "discard": PAPER_DISCARD[env]}),
            ("advantage", {"horizon": 5, "discard": PAPER_DISCARD[env]}),
            ("tuned", tuned.PPO[env]),
            ("sb3_defaults", {}),
        ]
    ]
)
GRID = curves(  # the RL paper's Figure 5 is a slice of it
    [
        {"env": env, "method": "lif", "seed": seed, "horizon": horizon, "discard": discard}
        for seed in range(3)
        for env in PRESETS
        for horizon in (1, 2, 4, 5)
        for discard in (0.05, 0.1, 0.25, 0.5)
    ]
)
BETTER = curves(
    [
        {"env": env, "method": method, "seed": seed}
        | settings[env]
        | ({"episodes": 30} if env == CARTPOLE else {})  # its good episodes are the long ones
        for seed in range(10)
        for env in BUDGETS
        for method, settings in {"sliding": tuned.SLIDING, "tuned": tuned.PPO, "iif": tuned.IIF}.items()
    ]
)
