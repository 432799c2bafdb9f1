"""What Stable-Baselines3's SAC scores on a Gymnasium task from its states: a yardstick for pixels.

    python benchmarks/from_states.py Hopper-v5 [--steps 100000] [--seed 0]

It has the library's default settings, and one thread. A score is the mean return of the last
policy, acting deterministically, in 30 episodes.
"""

import argparse
import time

import gymnasium as gym
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

EPISODES = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)

    started = time.process_time()
    model = sb3.SAC("MlpPolicy", gym.make(args.task), seed=args.seed, device="cpu")
    model.learn(args.steps)
    minutes = (time.process_time() - started) / 60

    mean, deviation = evaluate_policy(model, make_vec_env(args.task, seed=10_000), EPISODES)
    print(
        f"{args.task}, seed {args.seed}, {args.steps:,} steps: {mean:.1f}, "
        f"with a deviation of {deviation:.1f}, in {minutes:.0f} CPU-minutes"
    )


if __name__ == "__main__":
    main()
