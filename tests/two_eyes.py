"""A toy task that needs two cameras and a state. Name it `two_eyes:TwoEyes-v0`."""

import gymnasium as gym
import numpy as np

TASK, SIZE, SIDE, STEPS = "two_eyes:TwoEyes-v0", 32, 8, 5
SENSES = {"env.size": SIZE, "env.cameras": "side,wrist", "env.state": "joints"}
PICTURE = gym.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)


class TwoEyes(gym.Env):
    """Each step draws three numbers, -1 or 1, and earns 1 for an action that equals them.

    The side camera shows the first, the wrist camera the second, and the joints hold the third,
    in small units far from zero. Without any one of them, a step earns at most 2/3 on average.
    """

    observation_space = gym.spaces.Dict(
        side=PICTURE,
        wrist=PICTURE,
        joints=gym.spaces.Box(0, 10, (2,)),
        secret=gym.spaces.Box(-1, 1, (3,)),
    )
    action_space = gym.spaces.Box(-2, 2, (3,))

    def __init__(self, floor=90, masks=True):
        self.floor, self.masks = floor, masks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        errors = np.abs(action / 2 - self.wanted)
        observation, info = self.look()
        return observation, 1 - errors.mean(), False, False, info | {"success": errors.max() < 0.5}

    def look(self):
        self.wanted = self.np_random.choice([-1, 1], 3).astype(np.float32)
        observation = {"joints": np.float32([5 + self.wanted[2] / 50, 1]), "secret": self.wanted}
        masks = {}
        floors = {"side": (20, 40, self.floor), "wrist": (20, self.floor, 40)}
        for (name, floor), wanted in zip(floors.items(), self.wanted, strict=False):
            masks[name] = np.zeros((SIZE, SIZE), bool)
            left = int(12 + 8 * wanted)
            masks[name][12 : 12 + SIDE, left : left + SIDE] = True
            observation[name] = np.where(masks[name][..., None], (255, 102, 0), floor).astype("u1")
        return observation, {"mask": masks} if self.masks else {}


gym.register("TwoEyes-v0", TwoEyes, max_episode_steps=STEPS)
