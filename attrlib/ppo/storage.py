"""What a PPO run adds to the run file: its buffers, its loss and a description of its policy."""

import os
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from attrlib.ppo import descriptions
from attrlib.ppo.buffer import Buffer
from attrlib.ppo.loss import Loss
from attrlib.ppo.minibatches import Step
from attrlib.ppo.observations import each, parts
from attrlib.ppo.policy import Policy, evaluate_heads
from attrlib.ppo.sb3_policy import from_sb3
from attrlib.training import SoftClip, State, clipped, runfile

_COLUMNS = [field.name for field in fields(Buffer) if field.name != "observations"]
_PROBED = 16  # records on which a policy must agree with the one that was saved


def save(path: str | os.PathLike, run: Any) -> None:
    """Write the file whole, or not at all."""
    policy, loss, observations = run.update.policy, run.update.loss, run.buffers[0].observations
    if type(loss) is not Loss or not (loss.surrogate is clipped or type(loss.surrogate) is SoftClip):
        raise ValueError("A run with a loss of your own cannot be saved: a file holds no code.")
    keys = list(observations) if isinstance(observations, dict) else None
    header = {
        "kind": "ppo",
        "normalize_advantage": bool(run.normalize_advantage),
        "update": {
            "soft_clip": getattr(loss.surrogate, "width", 0.0),
            "loss": {"vf_coef": loss.vf_coef, "ent_coef": loss.ent_coef, "clip_values": loss.clip_values},
        },
        "observation_keys": keys,
        "action_space": descriptions.describe_space(policy.action_space),
        "network": descriptions.describe_network(policy.module, observations),
    }
    arrays = {"probe": _probe(policy, run.checkpoints[-1], run.buffers[0])}
    if policy.bounds is not None:
        ordered = [policy.bounds[key] for key in keys] if keys else [policy.bounds]
        arrays |= {f"bounds/{j}": part for j, part in enumerate(ordered)}
    for i, buffer in enumerate(run.buffers):
        arrays |= {f"buffers/{i}/{name}": getattr(buffer, name) for name in _COLUMNS}
        arrays |= {f"buffers/{i}/observations/{j}": part for j, part in enumerate(parts(buffer.observations))}
    runfile.write(path, run, header, arrays)


def load(path: str | os.PathLike, given: Any) -> dict[str, Any]:
    """The fields of the run in a file. `given` lends its architecture, and is not changed."""
    with runfile.reading(path, "ppo", "the policy") as file:
        policy, described = _policy(file, given), file.header["update"]
        buffers = [_buffer(file, i) for i in range(file.header["rollouts"])]
        if file.version == 1 and policy.first_action:  # format 1 counted discrete actions from 0
            buffers = [replace(buffer, actions=buffer.actions + policy.first_action) for buffer in buffers]
        surrogate = SoftClip(float(described["soft_clip"])) if described["soft_clip"] else clipped
        vf_coef, ent_coef, clip_values = (
            described["loss"][x] for x in ("vf_coef", "ent_coef", "clip_values")
        )
        loss = Loss(surrogate, float(vf_coef), float(ent_coef), bool(clip_values))
        run, saved = file.training(policy, loss, list(map(len, buffers)), Step), file.arrays["probe"]
        with runfile.trying():
            outputs = _probe(policy, run["checkpoints"][-1], buffers[0])
            runfile.require(outputs.shape == saved.shape and np.allclose(outputs, saved, 1e-6, 1e-6), "")
        return run | {"buffers": buffers, "normalize_advantage": bool(file.header["normalize_advantage"])}


def _observations(file: runfile.File, arrays: list[np.ndarray]) -> Any:
    keys = file.header["observation_keys"]
    return dict(zip(keys, arrays, strict=True)) if keys else arrays[0]


def _buffer(file: runfile.File, index: int) -> Buffer:
    count = len(file.header["observation_keys"] or [None])
    own = file.columns(index, [*(f"observations/{j}" for j in range(count)), *_COLUMNS], like=0)
    runfile.require(all(x.ndim == 1 for x in own[count + 1 :]), f"the columns of buffer {index} are not flat")
    return Buffer(_observations(file, own[:count]), *own[count:])


def _policy(file: runfile.File, given: Any) -> Policy:
    space, evaluate, limits = descriptions.build_space(file.header["action_space"]), evaluate_heads, None
    if given is None and file.header["network"]:
        given = descriptions.build_network(file.header["network"], space)
    if not isinstance(given, nn.Module):
        given = getattr(given, "policy", given)  # of a Stable-Baselines3 model, or of a Trainer
    if hasattr(given, "evaluate_actions") and hasattr(given, "action_dist"):
        given = from_sb3(given)
    if isinstance(given, Policy):
        given, evaluate, limits = given.module, given.evaluate, given.bounds
    module: Any = file.module(given)
    if stored := file.under("bounds/"):
        limits = _observations(file, [stored[str(j)] for j in range(len(stored))])
    elif file.header["network"] and hasattr(module.encoder, "category"):  # format 1 has no bounds
        column, category = (getattr(module.encoder, name).numpy() for name in ("column", "category"))
        limits = np.array(
            [each.reduceat(category, np.unique(column, True)[1]) for each in (np.minimum, np.maximum)]
        )
    return Policy(module, space, evaluate, limits)


def _probe(policy: Policy, state: State, buffer: Buffer) -> np.ndarray:
    """The outputs on a few records, in float64 so that every machine agrees on them."""
    exact, rows = policy.to(torch.float64, "cpu"), slice(None, None, -(-len(buffer) // _PROBED))
    observations = each(lambda part: exact.tensor(part[rows]), buffer.observations)
    outputs = exact(exact.tensor(state.parameters), observations, exact.tensor(buffer.actions[rows]))
    return torch.stack(outputs).numpy()
