"""Make the README's picture: a trained DMC policy in `video_hard`, before a panning photograph.

    python benchmarks/readme_gif.py runs/walker_walk-tstm-quick-seed1 coffee.png docs/walker.gif

The benchmark's own clips may not be published. coffee.png is in scikit-image's `skimage/data`.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tstm.core.runs import RunFolder
from tstm.core.seeds import evaluation_seed
from tstm.core.types import Frames
from tstm.envs.tasks import find_task
from tstm.media.images import read_image
from tstm.media.video_writer import write_video
from tstm.run.gif import STEPS, write_preview
from tstm.run.policy_file import load_trained


def panning(path: Path) -> Iterator[Frames]:
    """A square that circles over the photograph once."""
    photo = Image.fromarray(read_image(path))
    side = int(0.75 * min(photo.size))
    for angle in np.linspace(0, 2 * np.pi, STEPS, endpoint=False):
        left = (photo.width - side) * (1 + np.sin(angle)) / 2
        top = (photo.height - side) * (1 + np.cos(angle)) / 2
        yield np.array(photo.resize((168, 168), box=(left, top, left + side, top + side)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "photo", "out"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    trained = load_trained(RunFolder(args.run))
    with tempfile.TemporaryDirectory() as data:
        Path(data, "video_hard").mkdir()
        write_video(Path(data, "video_hard/photo.mp4"), panning(args.photo), fps=15)
        env = find_task(trained.task).make("video_hard", trained.recipe.env, data=Path(data))
        seed = evaluation_seed(trained.recipe.seed)
        write_preview(args.out, trained.policy, env, seed, "unseen background")


if __name__ == "__main__":
    main()
