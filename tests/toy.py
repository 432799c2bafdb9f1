"""A tiny visual task, drawn with numpy. Name it `toy:Toy-v0`, or `toy:ToyClutter-v0`."""

import gymnasium as gym
import numpy as np

SIZE, SIDE, STEPS = 32, 8, 10
COLOUR = (255, 102, 0)
BACKGROUNDS = ("plain", "clutter", "stripes")

SIGNED_TASK = "toy:ToySigned-v0"
TASK = "toy:Toy-v0"
SMALL = {"env.size": SIZE}
"""The settings that go with the task."""
SMOKE = ["train", TASK, "--recipe", "smoke", "--env.size", str(SIZE), "--threads", "1"]
"""A command line that passes through every stage in seconds. Add --out."""


class Toy(gym.Env):
    """An orange square starts near an edge, and earns up to 1 a step for being at the centre.

    Only the picture says where it is. `info["mask"]` is the square.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, background="plain", render_mode=None):
        assert background in (*BACKGROUNDS, "room")
        self.background, self.render_mode = background, render_mode
        self.observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.place = np.array([np.sin(angle), np.cos(angle)])
        return self.look()

    def step(self, action):
        self.place = np.clip(self.place + 0.35 * np.asarray(action), -1, 1)
        frame, info = self.look()
        return frame, max(0.0, 1 - float(np.linalg.norm(self.place))), False, False, info

    def render(self):
        return self.frame.copy()

    def look(self):
        top, left = np.rint((self.place + 1) / 2 * (SIZE - SIDE)).astype(int)
        mask = np.zeros((SIZE, SIZE), bool)
        mask[top : top + SIDE, left : left + SIDE] = True
        self.frame = np.where(mask[..., None], COLOUR, self.backdrop()).astype(np.uint8)
        return self.frame.copy(), {"mask": mask}

    def backdrop(self):
        if self.background == "plain":
            return np.full((SIZE, SIZE, 3), (20, 40, 90))
        if self.background == "stripes":
            lit = (np.arange(SIZE) + self.np_random.integers(8)) % 8 < 4
            return np.where(lit[:, None, None], (230, 230, 230), (30, 160, 60)).repeat(SIZE, 1)
        random = np.random.default_rng(0) if self.background == "room" else self.np_random
        tiles = random.integers(0, (150, 256, 256), (SIZE // 4, SIZE // 4, 3))
        return tiles.repeat(4, 0).repeat(4, 1)


class Signed(gym.Wrapper):
    """The reward goes on below 0, so that even an untrained policy's returns tell paths apart."""

    def step(self, action):
        frame, _, *rest = self.env.step(action)
        return frame, 1 - float(np.linalg.norm(self.unwrapped.place)), *rest


class Falling(gym.Wrapper):
    """It terminates after `least` to `most` steps, as its seed says."""

    def __init__(self, env, least, most):
        super().__init__(env)
        self.least, self.most = least, most

    def reset(self, **options):
        found = self.env.reset(**options)
        self.left = self.unwrapped.np_random.integers(self.least, self.most + 1)
        return found

    def step(self, action):
        frame, reward, _, truncated, info = self.env.step(action)
        self.left -= 1
        return frame, reward, self.left == 0, truncated, info


gym.register("ToySigned-v0", lambda **options: Signed(Toy(**options)), max_episode_steps=STEPS)
for _background in (*BACKGROUNDS, "room"):
    _name = "Toy" if _background == "plain" else f"Toy{_background.title()}"
    gym.register(f"{_name}-v0", Toy, max_episode_steps=STEPS, kwargs={"background": _background})
