"""Make the README's pictures: a trained policy before a panning photograph, or in `clutter`.

    python benchmarks/readme_gif.py RUN docs/walker.gif --photo coffee.png
    python benchmarks/readme_gif.py RUN docs/arm.gif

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
    for name in ("run", "out", "--photo"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    trained = load_trained(RunFolder(args.run))
    with tempfile.TemporaryDirectory() as data:
        scene, caption = ("video_hard", "background") if args.photo else ("clutter", "clutter")
        if args.photo:
            Path(data, scene).mkdir()
            write_video(Path(data, scene, "photo.mp4"), panning(args.photo), fps=15)
        short = {} if args.photo else {"episode_steps": STEPS // 3 + 1}  # an arm is soon done
        settings = trained.recipe.env.model_copy(update=short)
        env = find_task(trained.task).make(scene, settings, data=Path(data))
        seed = evaluation_seed(trained.recipe.seed)
        write_preview(args.out, trained.policy, env, seed, f"unseen {caption}")


if __name__ == "__main__":
    main()
