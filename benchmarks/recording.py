"""What recording adds to Stable-Baselines3's own training."""

lazy from stable_baselines3 import PPO

from benchmarks.harness import Row, Side
lazy from attrlib import sb3

ROLLOUTS = 3


def recording():
    def fresh():
        return PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")

    def record(model):
        sb3.record(model, ROLLOUTS)
        return model.policy.parameters_to_vector()

    def learn(model):
        return model.learn(ROLLOUTS * model.n_steps).policy.parameters_to_vector()

    return {"attrlib": Side(record, fresh), "Stable-Baselines3": Side(learn, fresh)}


ROWS = [
    Row(
        "record",
        f"Training Stable-Baselines3 on CartPole for {ROLLOUTS} rollouts, with and without recording",
        recording,
        target=1 / 1.05,
        tolerance=0,
    )
]
