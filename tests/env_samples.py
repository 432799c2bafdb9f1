"""Small environments and data folders for the tests of tstm.envs."""

import av
import gymnasium as gym
import numpy as np


class Square(gym.Env):
    """An orange square that moves right over blue, near the top, drawn into reused buffers."""

    def __init__(self, space=None, encode=lambda image: image, *, masks=True, actions=None):
        self.observation_space = space or gym.spaces.Box(0, 255, (32, 64, 3), np.uint8)
        self.action_space = actions or gym.spaces.Box(-1, 1, (1,), np.float32)
        self.encode, self.masks = encode, masks
        self.image, self.mask = np.zeros((32, 64, 3), np.uint8), np.zeros((32, 64), bool)
        self.received = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column = 0
        return self.look()

    def step(self, action):
        self.received.append(action)
        self.column += 8
        image, info = self.look()
        return image, 1.0, self.column >= 56, False, info

    def look(self):
        self.mask[:] = False
        self.mask[4:12, self.column : self.column + 8] = True
        self.image[:] = np.where(self.mask[..., None], (255, 102, 0), (0, 51, 204))
        return self.encode(self.image), {"mask": self.mask} if self.masks else {}


def write_clip(path, pictures):
    """A lossless video."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264rgb", rate=25, options={"qp": "0"})
        stream.height, stream.width, stream.pix_fmt = *pictures[0].shape[:2], "rgb24"
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        file.mux(stream.encode())


def numbered_videos(folder, numbers=(0, 2, 10), frames=3):
    """Both video scenes. Frame t of video n is the colour (200, n, 10 t) all over."""
    for scene in ("video_easy", "video_hard"):
        for n in numbers:
            pictures = [np.full((32, 32, 3), (200, n, 10 * t), np.uint8) for t in range(frames)]
            write_clip(folder / scene / f"video{n}.mp4", pictures)
    return folder
