"""Every answer that attrlib can give. They are right, but they are not the student's own."""

import numpy as np

from attrlib import lqr


def _fit(runs, change=None):
    return lqr.fit(_data(runs, change))


def _data(runs, change=None):
    return lqr.Trajectories([x if change is None else x @ change for x, _ in runs], [u for _, u in runs])


def weighted_if1(runs, tests, W):
    root = np.linalg.cholesky(W)
    return lqr.if1(_fit(runs, root), _data(tests, root))


def pair_effects(runs, tests):
    single = lqr.loo_loss(_fit(runs), _data(tests))
    rest = [lqr.loo_loss(_fit(runs[:k] + runs[k + 1 :]), _data(tests)) for k in range(len(runs))]
    return np.array([single[k] + np.insert(rest[k], k, 0) for k in range(len(runs))])


def cost_of_gain(A, B, K, Q, R, Sigma0):
    return lqr.gain_cost(lqr.plants.Plant(A, B), K, Q, R, Sigma0)


def gain_gradient(A, B, K, Q, R, Sigma0):
    nudges = 1e-6 * np.eye(K.size).reshape(-1, *K.shape)
    ahead, behind = (cost_of_gain(A, B, K + side * nudges, Q, R, Sigma0) for side in (1, -1))
    return (ahead - behind).reshape(K.shape) / 2e-6


def reference_if2(Phi, Y, A_ref, B_ref, Q, R, Sigma0):
    n, steps = len(Q), zip(np.vstack(Phi), np.vstack(Y), strict=True)
    data = _data([(np.array([phi[:n], y]), phi[None, n:]) for phi, y in steps])
    effects = lqr.if2(lqr.fit(data, intercept=False), Q, R, Sigma0, reference=lqr.plants.Plant(A_ref, B_ref))
    return effects.reshape(len(Phi), -1).sum(axis=1)


def _buffer(s, a, old, A):
    from attrlib import ppo

    zeros, count = np.zeros(len(a)), np.arange(len(a))
    return ppo.Buffer(s, a, old, zeros, A, zeros, zeros, zeros > 0, 0 * count, count + 1, count + 1, zeros)


def _run(thetas, curriculum, beta=0.0, every=100):
    """The curriculum as a recorded run, with a rollout for each `every` steps."""
    import gymnasium
    import torch

    from attrlib import ppo

    class Linear(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.theta = torch.nn.Parameter(torch.tensor(thetas[0]))

        def forward(self, s):
            return s @ self.theta, 0 * s[:, 0]

    policy = ppo.Policy(Linear(), gymnasium.spaces.Discrete(thetas[0].shape[1]))
    update, b = ppo.Update(policy, ppo.Loss(vf_coef=0), ppo.SGD(beta)), len(curriculum[0].a)
    starts = range(0, len(curriculum), every)
    columns = [zip(*(step[:4] for step in curriculum[t : t + every]), strict=True) for t in starts]
    steps = [
        ppo.Step(t // every, t % every * b + np.arange(b), *step[4:]) for t, step in enumerate(curriculum)
    ]
    states = [update.optimiser.init(torch.tensor(thetas[t]).flatten()) for t in [*starts, -1]]
    return ppo.Run(update, states, [_buffer(*map(np.concatenate, each)) for each in columns], steps, False)


def replay_states(theta_0, curriculum, weights, beta):
    from attrlib import influence

    runs = [_run([theta_0], curriculum[: t + 1], beta) for t in range(len(curriculum))]
    ends = [influence.replay(run, weights[: t + 1].ravel())["theta"].numpy() for t, run in enumerate(runs)]
    return np.array([theta_0, *ends])


def tracin_scores(thetas, curriculum, target, every):
    from attrlib import influence

    s, a, A = target
    utility = influence.Utility(_buffer(s, a, 0 * A, A), standardize=False)
    return influence.tracin(_run(thetas, curriculum, every=every), utility).reshape(len(curriculum), -1)


def momentum_scores(thetas, curriculum, v_T, beta):
    from attrlib import influence

    def target(probe):
        return probe.parameters @ probe.parameters.new_tensor(v_T.ravel())

    return influence.sgdi(_run(thetas, curriculum, beta), target, clip_aware=False).reshape(
        len(curriculum), -1
    )


def sgdi_scores(thetas, curriculum, v_T):
    return momentum_scores(thetas, curriculum, v_T, 0.0)


def discard_mask(scores, groups, p):
    from attrlib.filtering import keep

    group_of = np.unique(groups, return_inverse=True)[1]
    return keep(np.bincount(group_of, scores), p)[group_of]


def smallest_discard(scores, share):
    from attrlib.filtering import keep

    choices = np.linspace(0, 1, (scores < 0).sum() + 1)
    gains = np.array([-scores[~keep(scores, p)].sum() for p in choices])
    return choices[np.argmax(gains >= share * gains[-1])]


def lookahead_filter(trainer, horizons, choose):
    from attrlib import filtering, influence

    held = []
    for horizon in horizons:
        run = trainer.train(horizon)
        end = filtering.retrain(
            trainer, run, choose(run, influence.Utility(run.buffers[-1], standardize=False))
        )[-1]
        held += [*map(run.state_dict, range(1, horizon)), end]
    return np.array([trainer.policy.flatten(each).numpy() for each in held])
