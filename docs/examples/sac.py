"""SAC from Stable-Baselines3, with its default hyperparameters."""

from stable_baselines3 import SAC


def train_agent(env, step_count, seed):
    model = SAC("MlpPolicy", env, seed=seed, device="cpu")
    model.learn(step_count)

    def choose_action(observation):
        action, _ = model.predict(observation, deterministic=True)
        return action

    return choose_action
