"""Nested state (tensors, numbers, lists, dicts) in one safetensors file, with a checksum."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from tstm.core.errors import UserError
from tstm.core.files import check_format, damaged, write_bytes

FORMAT = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Replace `path` atomically. Tensors are named by their path in `state`, joined by `/`."""
    tensors: dict[str, Tensor] = {}
    outline = json.dumps(_split(state, "", tensors))
    about = {"format": FORMAT, "outline": outline, "crc32": _checksum(outline, tensors)}
    about["layout"] = _layout(tensors)
    write_bytes(path, safetensors.torch.save(tensors, {"tstm": json.dumps(about)}))


def load_checkpoint(path: Path, fix: str = "Restore it from a copy.") -> dict[str, Any]:
    """The saved state, on the CPU. `fix` is the advice given if the file is damaged."""
    if not path.is_file():
        raise damaged(path, "the file is missing", fix)
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})["tstm"])
            check_format(path, about["format"], FORMAT)
        # Not `file.get_tensor`, which turns Ctrl-C into a ValueError, as if the file were damaged.
        tensors = {name: t.clone() for name, t in safetensors.torch.load(path.read_bytes()).items()}
        intact = about["crc32"] == _checksum(about["outline"], tensors)
        if not intact or about.get("layout") not in (None, _layout(tensors)):
            raise damaged(path, "its checksum does not match", fix)
        return _join(json.loads(about["outline"]), tensors)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise damaged(path, f"not a whole tstm checkpoint: {error}", fix) from error


def _split(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        while name in tensors:  # a key with a `/` in it can spell another tensor's path
            name += "'"
        # safetensors refuses shared and channels-last storage, so save plain copies.
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    prefix = f"{name}/" if name else ""
    if isinstance(value, dict):  # as pairs, since optimisers use integer keys
        return {"dict": [[k, _split(v, f"{prefix}{k}", tensors)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        return [_split(v, f"{prefix}{i}", tensors) for i, v in enumerate(value)]
    return value


def _join(outline: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(outline, list):
        return [_join(item, tensors) for item in outline]
    if not isinstance(outline, dict):
        return outline
    if "tensor" in outline:
        return tensors[outline["tensor"]]
    return {key: _join(item, tensors) for key, item in outline["dict"]}


def _checksum(outline: str, tensors: dict[str, Tensor]) -> int:
    crc = zlib.crc32(outline.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return crc


def _layout(tensors: dict[str, Tensor]) -> int:
    """A checksum of names, types and shapes, which decide how the bytes are read."""
    described = [(name, str(t.dtype), list(t.shape)) for name, t in sorted(tensors.items())]
    return zlib.crc32(json.dumps(described).encode())


@contextmanager
def fitting(path: Path) -> Iterator[None]:
    """Around the loading of stored weights into networks, which a user may since have edited."""
    try:
        yield
    except (KeyError, RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[-1].strip().rstrip(".")
        raise UserError(
            f"{path} does not fit the method's networks ({cause}). If you edited the method, "
            "restore it, or train again with another --out."
        ) from error


def load_optimiser(optimiser: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """Restore an optimiser, with each moment laid out in memory as its parameter is.

    Fused Adam walks parameter and moments as flat arrays, so a contiguous moment beside a
    channels-last weight would silently pair the wrong entries.
    """
    optimiser.load_state_dict(state)
    for parameter, moments in optimiser.state.items():
        for name, moment in moments.items():
            if isinstance(moment, Tensor) and moment.dim() == parameter.dim() > 1:
                moments[name] = torch.empty_like(parameter).copy_(moment)
