"""The colour scenes: DMC-GB's lists of 100 colourings, read from its files or drawn afresh."""

import codecs
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tstm.core.files import damaged
from tstm.core.seeds import derive_seed
from tstm.envs.data import data_folder
from tstm.envs.scene_data import describe, scene_files

Colouring = dict[str, NDArray[np.float64]]
COLOUR_SCENES = {"color_easy": 0.1, "color_hard": 0.2}
"""The standard deviation of each scene's colours around the stock ones."""
_STOCK = {"skybox_rgb": (0.4, 0.6, 0.8), "grid_rgb1": (0.1, 0.2, 0.3), "self_rgb": (0.7, 0.5, 0.3)}
_KEYS = (*_STOCK, "grid_rgb2")


def load_colourings(scene: str, data: Path | None) -> tuple[list[Colouring], list[str]]:
    """The scene's list, and what results must say about it."""
    path = data_folder(data) / f"{scene}.pt"
    if path.exists():
        return _read(path), describe(scene, scene_files(scene, data))
    note = (
        f"{scene} used regenerated colours, which match the published list in distribution "
        "only. Fetch that list with: tstm data get dmcgb"
    )
    return _regenerate(scene), [note]


def colouring_of(colourings: list[Colouring], seed: int, episode: int) -> Colouring:
    """Episode e gets the e-th draw of one generator, as in the benchmark."""
    draws = np.random.RandomState(seed % 2**32).randint(len(colourings), size=episode)
    return colourings[draws[-1]]


def _regenerate(scene: str) -> list[Colouring]:
    random = np.random.RandomState(derive_seed(0, scene))
    colourings = [
        {key: random.normal(rgb, COLOUR_SCENES[scene]).clip(0, 1) for key, rgb in _STOCK.items()}
        for _ in range(100)
    ]
    return [colouring | {"grid_rgb2": colouring["grid_rgb1"] + 0.1} for colouring in colourings]


class _ArraysOnly(pickle.Unpickler):
    """Builds plain containers and NumPy arrays. It can import nothing and call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        rebuild = np.empty(0).__reduce__()[0]
        allowed = {
            "numpy.core.multiarray._reconstruct": rebuild,
            "numpy._core.multiarray._reconstruct": rebuild,
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "_codecs.encode": codecs.encode,
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no colour")
        return allowed[f"{module}.{name}"]


def _read(path: Path) -> list[Colouring]:
    try:
        entries = _unpickle(path.read_bytes())
        colourings = [
            {key: np.array(entry[key], np.float64).reshape(3) for key in _KEYS} for entry in entries
        ]
        if not colourings or not np.isfinite([list(c.values()) for c in colourings]).all():
            raise ValueError("it holds no usable colours")
    except Exception as error:  # a broken pickle raises almost any type
        raise damaged(path, error, "Delete it and run: tstm data get dmcgb") from error
    return colourings


def _unpickle(content: bytes) -> Any:
    """The object in either of torch.save's formats."""
    stream = io.BytesIO(content)
    if content.startswith(b"PK"):
        with zipfile.ZipFile(stream) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            stream = io.BytesIO(archive.read(name))
    else:
        for _ in ("magic number", "protocol version", "system"):
            _ArraysOnly(stream).load()
    return _ArraysOnly(stream).load()
