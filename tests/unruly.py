"""The toy task as people really write environments: each class has one bad habit."""

import itertools
import os
import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import toy

_GENERATOR = np.random.default_rng(0)
_WORLD = {}


class Plain(toy.Toy):
    """Its reward tells every start apart, and it ends after ten steps."""

    def reset(self, *, seed=None, options=None):
        self.steps, self.place = 0, np.array([np.sin(angle := 6 * self.draw(seed)), np.cos(angle)])
        return self.look()

    def draw(self, seed):
        gym.Env.reset(self, seed=seed)
        return self.np_random.uniform()

    def step(self, action):
        frame, *_, info = super().step(0.1 * action)
        self.steps += 1
        return frame, float(self.place @ [1, 0.3]), False, self.steps == 10, info


class GlobalNumpy(Plain):
    def draw(self, seed):
        return np.random.uniform()

    def step(self, action):
        return super().step(action + np.random.normal(size=2))


class GlobalPython(Plain):
    def draw(self, seed):
        return random.random()


class OwnGenerator(Plain):
    """As Meta-World: seeded once, when it is made."""

    def __init__(self):
        super().__init__()
        self.tasks = {"sampler": np.random.RandomState(7)}

    def draw(self, seed):
        return self.tasks["sampler"].uniform()


class ModuleGenerator(Plain):
    def draw(self, seed):
        return _GENERATOR.uniform()


class Unseeded(Plain):
    def draw(self, seed):
        return self.np_random.uniform()


class InOrder(Plain):
    def __init__(self):
        super().__init__()
        self.starts = itertools.count()

    def draw(self, seed):
        return 0.618 * next(self.starts) % 1


class Entropy(Plain):
    def draw(self, seed):
        return np.random.default_rng().uniform()


class Constant(Plain):
    def draw(self, seed):
        return 0.3


class SharedWorld(Plain):
    place = property(lambda _: _WORLD["place"], lambda _, value: _WORLD.update(place=value))


class SharedClock(Plain):
    steps = property(lambda _: _WORLD["steps"], lambda _, value: _WORLD.update(steps=value))


class ClosesForAll(Plain):
    def __init__(self):
        super().__init__()
        _WORLD["connected"] = True

    def step(self, action):
        assert _WORLD["connected"]
        return super().step(action)

    def close(self):
        _WORLD["connected"] = False


class OneAtATime(Plain):
    """It holds something of the whole machine, as a simulator holds its port."""

    def __init__(self):
        super().__init__()
        self.port = Path(os.environ["UNRULY_PORT"])
        if self.port.exists() and Path("/proc", self.port.read_text()).exists():
            self.refuse()
        self.port.write_text(str(os.getpid()))

    def refuse(self):
        raise RuntimeError("The port is taken.")

    def close(self):
        self.port.unlink()


class SecondCrashes(OneAtATime):
    def refuse(self):
        os._exit(1)


class SecondHangs(OneAtATime):
    def refuse(self):
        time.sleep(600)


class OnceAProcess(Plain):
    def __init__(self):
        super().__init__()
        assert not _WORLD.get("started")
        _WORLD["started"] = True


class Chatty(Plain):
    """Prints as Python and as C do, and again at exit."""

    def __init__(self):
        import atexit
        import ctypes

        super().__init__()
        print("python says hello")
        ctypes.CDLL(None).printf(b"C says hello\n")
        atexit.register(print, "goodbye")
