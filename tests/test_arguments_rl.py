"""No argument of the RL half's public functions fails with anything but a ValueError of our own."""

import inspect

import numpy as np
import torch
from stable_baselines3 import PPO

from attrlib import filtering, influence, ppo, sb3, training

ENV, SIZES = "CartPole-v1", {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
ODD = [object(), None, "wrong", -1, 1.5, np.nan, [], [None], [[1, 2], [3]], np.ones((2, 2, 2)), {"wrong": 1}]


def calls():
    """A sound call of each, as `(function, arguments)`."""
    config = ppo.Config(**SIZES, net_arch=())
    trainer = ppo.Trainer(ENV, config)
    run, model = trainer.train(1), PPO("MlpPolicy", ENV, **SIZES, policy_kwargs={"net_arch": []}, seed=0)
    buffer, ones, layer = run.buffers[0], np.ones(16), torch.nn.Linear(1, 1)
    run.save("run")
    scoring = {"run": run, "target": influence.Utility(buffer, standardize=False)}
    again, filters = scoring | {"trainer": trainer}, {"trainer": trainer, "rollouts": 1, "evaluate": len}

    def loss(model, batch):
        return model(batch["x"])[:, 0]

    own = {"model": layer, "optimizer": torch.optim.SGD(layer.parameters()), "loss": loss}
    recorder = training.Recorder(**own)
    recorder.add({"x": torch.ones(2, 1)})
    recorder.step([0])
    recorder.run().save("own")
    return {
        ppo.Config: {},
        ppo.Trainer: {"env": ENV, "config": config},
        ppo.GridWorld: {"env_id": "MiniGrid-Empty-5x5-v0"},
        ppo.SoftClip: {"width": 0.1},
        ppo.evaluate: {"trainer": trainer, "episodes": 1},
        ppo.Run.load: {"path": "run"},
        trainer.train: {"rollouts": 1},
        trainer.gather: {"steps": 4},
        trainer.plan: {"records": [0]},
        trainer.learn: {"buffer": buffer},
        trainer.restore: {"snapshot": trainer.snapshot()},
        run.window: {"start": 0, "horizon": 1},
        run.state_dict: {},
        run.save: {"path": "copy"},
        training.Recorder: own,
        training.Run.load: {"path": "own", "model": layer, "loss": loss},
        training.clipped: {"ratio": torch.ones(1), "advantage": torch.ones(1), "clip_range": 0.2},
        recorder.add: {"data": {"x": torch.ones(2, 1)}},
        recorder.step: {"rows": [0]},
        influence.Utility: {"buffer": buffer, "standardize": False},
        lambda observation, action: influence.tracin(run, influence.Action(observation, action)): {
            "observation": np.zeros(4),
            "action": 0,
        },
        **dict.fromkeys([influence.sgdi, influence.tracin], scoring),
        **dict.fromkeys([influence.local_tracin, influence.overshoot, influence.replay], {"run": run}),
        **dict.fromkeys([influence.total, influence.top_episodes], {"run": run, "scores": ones}),
        influence.replay_loo: scoring | {"rows": [0]},
        influence.replay_effect: scoring | {"weights": [ones]},
        influence.check: scoring | {"scores": ones, "removals": 8, "twins": 0, "singles": 0},
        influence.recollect: {"trainer": trainer, "run": run},
        influence.recollect_loo: again | {"rows": [0]},
        influence.recollect_effect: again | {"weights": [ones]},
        **dict.fromkeys([filtering.lif, filtering.iif, filtering.unfiltered], filters),
        filtering.keep: {"scores": ones, "discard": 0.1},
        filtering.default_evaluator: {"trainer": trainer},
        filtering.hindsight: {"trainer": trainer, "buffers": [buffer]},
        filtering.pointwise_sgdi: scoring,
        filtering.refresh: {"trainer": trainer, "buffer": buffer},
        filtering.retrain: {"trainer": trainer, "run": run, "weights": ones},
        filtering.trust: {"trainer": trainer, "lookahead": trainer.state, "judge": buffer},
        sb3.record: {"model": model, "rollouts": 1},
        sb3.collect: {"model": model, "env": ENV, "steps": 4},
    }


def test_a_wrong_argument_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failures = []
    for function, sound in calls().items():
        function(**sound)
        for name in inspect.signature(function).parameters.keys() - {"options"}:
            for value in ODD:
                try:
                    function(**sound | {name: value})
                    assert value is not ODD[0], "accepted"
                except Exception as error:
                    module = inspect.trace(0)[-1].frame.f_globals["__name__"]
                    if not (isinstance(error, ValueError) and module.startswith("attrlib")):
                        failures.append(f"{function.__name__}({name}={value!r:.20}): {error!r:.90}")
    assert not failures, "\n".join(failures)
