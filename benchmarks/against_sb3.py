"""Our SAC and PPO cores beside Stable-Baselines3's, on Pendulum-v1 with state observations.

    python benchmarks/against_sb3.py [--seeds 3] [--only sac]

Both sides get the same layers, settings and steps, on one thread. A score is the mean return of
the deterministic policy on the same 20 starts: random actions give about -1200, a solution -200.
"""

import argparse
import math
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from tstm.augment.settings import SwapSettings
from tstm.kernels.accelerate import accelerate
from tstm.media.leaves import DeadLeaves
from tstm.methods.ppo import Ppo
from tstm.methods.sac import Sac
from tstm.policy.acting import Perception
from tstm.policy.networks import projection
from tstm.policy.settings import NetworkSettings, ViewSettings
from tstm.policy.trunk import Trunk
from tstm.rl.feeds import Layout, StoredFeed
from tstm.rl.learner import Setup
from tstm.rl.replay import Replay
from tstm.rl.settings import PpoSettings, SacSettings
from tstm.tensors.randomness import Randomness, seeded_weights

STATE, WIDTH, WARM_UP, EPISODES = 3, 64, 200, 20
STEPS = {"sac": 4000, "ppo": 30_720}
SAC = SacSettings(
    batch=128,
    discount=0.95,
    actor_every=1,
    target_every=1,
    tau=0.02,
    encoder_tau=0.02,
    alpha_lr=1e-3,
    alpha_beta=0.9,
)
PPO = PpoSettings(
    rollout=1024, epochs=8, batch=128, lr=1e-3, discount=0.9, clip=0.2, value_clip=None
)
Act = Callable[[np.ndarray], np.ndarray]


def make_env() -> gym.Env:
    """Actions in [-1, 1], as our environments take them."""
    env = gym.wrappers.TimeLimit(gym.make("Pendulum-v1").unwrapped, 200)
    return gym.wrappers.TransformAction(env, lambda a: 2 * a, gym.spaces.Box(-1, 1, (1,)))


class StateTrunk(Trunk):
    width = STATE

    def forward(self, views: Tensor) -> Tensor:
        return views.flatten(1)


class Projection(BaseFeaturesExtractor):
    """The layer that our actors and critics begin with."""

    def __init__(self, space: gym.Space) -> None:
        super().__init__(space, WIDTH)
        self.layers = projection(STATE, WIDTH)

    def forward(self, states: Tensor) -> Tensor:
        return self.layers(states)


class States(StoredFeed):
    @property
    def layout(self) -> Layout:
        return {"frames": ((STATE,), np.dtype(np.float32))}


def ours(algorithm: str, seed: int) -> Act:
    steps, random, env = STEPS[algorithm], Randomness(seed), make_env()
    feed = States(Perception(ViewSettings(), 1, 16, None), None, DeadLeaves(), SwapSettings())
    networks = NetworkSettings(features=WIDTH, hidden=WIDTH, orthogonal=False)
    setup = Setup(
        actions=1,
        action_repeat=1,
        steps=steps,
        networks=networks,
        sac=SAC,
        feed=feed,
        random=random,
    )
    with seeded_weights(seed):
        learner = (
            Sac(SAC, setup, StateTrunk()) if algorithm == "sac" else Ppo(PPO, setup, StateTrunk())
        )
    accelerate(learner.parts)
    actor, warm_up = learner.policy.actor, WARM_UP if algorithm == "sac" else 0
    replay = Replay(feed, 1, 2 * steps, setup.device)

    def store(*row: object) -> None:
        names = "frames", "action", "reward", "age", "terminated"
        replay.add({name: np.array([value]) for name, value in zip(names, row, strict=True)})

    env.reset(seed=seed)
    ended, updates = True, learner.updates_due(warm_up)
    for step in range(1, steps + 1):
        if ended:
            state, age = env.reset()[0], 0
            store(state, [0], 0, age, False)
        with torch.no_grad():
            action, kept = actor.explore(torch.tensor(state)[None, None], random)
        if step <= warm_up:
            action = kept = random.uniform(1, 1, low=-1)
        state, reward, terminated, truncated, _ = env.step(action[0].numpy())
        ended, age = terminated or truncated, age + 1
        store(state, kept[0].numpy(), reward, age, terminated)
        while updates < learner.updates_due(step):
            learner.update(replay)
            updates += 1
    return lambda state: actor(torch.tensor(state)[None, None])[0].detach().numpy()


def theirs(algorithm: str, seed: int) -> Act:
    layers = {
        "features_extractor_class": Projection,
        "share_features_extractor": False,
        "net_arch": [WIDTH, WIDTH],
        "activation_fn": nn.ReLU,
    }
    if algorithm == "sac":
        model = sb3.SAC(
            "MlpPolicy",
            make_env(),
            SAC.lr,
            policy_kwargs=layers,
            learning_starts=WARM_UP,
            batch_size=SAC.batch,
            tau=SAC.tau,
            gamma=SAC.discount,
            ent_coef=f"auto_{SAC.alpha}",
            seed=seed,
            device="cpu",
        ).learn(STEPS[algorithm])
        return lambda state: model.predict(state, deterministic=True)[0]

    # Its PPO clips actions where ours squashes them, so the environment takes the tanh.
    env = gym.wrappers.TransformAction(make_env(), np.tanh, gym.spaces.Box(-100, 100, (1,)))
    layers |= {"ortho_init": False, "optimizer_kwargs": {"eps": 1e-8}}
    model = sb3.PPO(
        "MlpPolicy",
        env,
        PPO.lr,
        n_steps=PPO.rollout,
        batch_size=PPO.batch,
        n_epochs=PPO.epochs,
        gamma=PPO.discount,
        gae_lambda=PPO.gae_lambda,
        clip_range=PPO.clip,
        vf_coef=PPO.value_weight / 2,  # its value loss lacks the half
        max_grad_norm=PPO.gradient_clip,
        policy_kwargs=layers,
        seed=seed,
        device="cpu",
    ).learn(STEPS[algorithm])
    return lambda state: np.tanh(model.predict(state, deterministic=True)[0])


def score(act: Act) -> float:
    env, rewards = make_env(), []
    for episode in range(EPISODES):
        state, ended = env.reset(seed=10_000 + episode)[0], False
        while not ended:
            state, reward, _, ended, _ = env.step(act(state))
            rewards.append(reward)
    return math.fsum(rewards) / EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=STEPS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{'core':<6}{'library':<9}{'seed':>5}{'steps':>8}{'return':>9}{'CPU seconds':>13}")
    for seed in range(args.seeds):
        for algorithm in [args.only] if args.only else STEPS:
            for library, train in (("tstm", ours), ("sb3", theirs)):
                started = time.process_time()
                act = train(algorithm, seed)
                seconds = time.process_time() - started
                figures = f"{STEPS[algorithm]:>8}{score(act):>9.0f}{seconds:>13.0f}"
                print(f"{algorithm:<6}{library:<9}{seed:>5}{figures}", flush=True)


if __name__ == "__main__":
    main()
