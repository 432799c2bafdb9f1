"""SAM 2 from transformers, as a function of a frame, a prompt and what is remembered."""

import importlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tstm.core.console import log
from tstm.core.errors import UserError, require_extra
from tstm.core.types import Frames
from tstm.tools.label.prompts import Prompt

_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NOW = 15
"""The session's number for the frame at hand. The model tells ages apart up to this."""


class Sighting(NamedTuple):
    """One object in one frame."""

    logits: Tensor
    """A square [256, 256] that stands for the whole frame."""
    memory: Tensor
    pointer: Tensor


class Question(NamedTuple):
    prompt: Prompt | None
    anchor: Sighting | None = None
    """From the last prompted frame. Without one, the object is found from the prompt alone."""
    age: int = 0
    """Labelled frames since the anchor."""
    recent: Sequence[Sighting] = ()
    """Oldest first."""


class Sam:
    def __init__(self, name: str, device: torch.device) -> None:
        if device.type == "cpu":  # elsewhere bfloat16 is emulated, and slower
            native = torch.cpu.get_capabilities()
            self._halved = bool(native.get("avx512_bf16") or native.get("amx_bf16"))
        else:
            self._halved = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        attention = "tstm_blocks" if self._halved and device.type == "cpu" else "sdpa"
        self._model, self._device = _load(name, attention).to(device).eval(), device

    @torch.inference_mode()
    def look(self, frame: Frames, questions: Sequence[Question]) -> Iterator[Sighting]:
        """An answer depends on its own question alone, but the frame is encoded once."""
        side, size = self._model.config.image_size, torch.tensor(frame.shape[1::-1])
        pixels = torch.tensor(frame).permute(2, 0, 1)[None].float() / 255
        pixels = F.interpolate(pixels, (side, side), mode="bilinear", antialias=True)
        mean, spread = torch.tensor([_MEAN, _SPREAD])[..., None, None]
        pixels, encoded = (pixels - mean) / spread, self._session().cache
        for question in questions:
            answer, prompt = self._answer(question, pixels, size, encoded), question.prompt
            if prompt and prompt.points and question.anchor and not _obeys(answer, prompt, size):
                answer = self._answer(Question(prompt), pixels, size, encoded)  # memory misled it
            yield answer

    def _session(self) -> Any:
        return _transformers().Sam2VideoInferenceSession(
            inference_device=self._device, inference_state_device=self._device, dtype=torch.float32
        )

    def _answer(self, question: Question, pixels: Tensor, size: Tensor, encoded: Any) -> Sighting:
        session = self._session()
        session.cache = encoded
        session.obj_id_to_idx(1)
        if question.anchor:
            self._remind(session, _NOW - min(question.age, _NOW), question.anchor, True)
            session.frames_tracked_per_obj[0][_NOW] = {"reverse": False}  # so a prompt corrects
        for age, sighting in enumerate(question.recent[::-1], 1):
            self._remind(session, _NOW - age, sighting, False)
        if question.prompt:
            session.add_point_inputs(0, _NOW, _clicks(question.prompt, pixels.shape[-1] / size))
            session.obj_with_new_inputs = [1]
        with torch.autocast(self._device.type, torch.bfloat16, self._halved):
            self._model(session, frame_idx=_NOW, frame=pixels)
        logits, memory, pointer = (
            session.get_output(0, _NOW, name, question.anchor is None).cpu()
            for name in ("pred_masks", "maskmem_features", "object_pointer")
        )
        return Sighting(logits[0, 0].half(), memory.half().contiguous(), pointer.float())

    def _remind(self, session: Any, when: int, sighting: Sighting, prompted: bool) -> None:
        side, width = round(len(sighting.memory) ** 0.5), sighting.memory.shape[-1]
        encode = self._model.memory_encoder.position_encoding
        places = encode(torch.Size([1, width, side, side]), self._device, torch.float32)
        outputs = {
            "maskmem_features": sighting.memory.float(),
            "maskmem_pos_enc": places.flatten(2).permute(2, 0, 1),
            "object_pointer": sighting.pointer,
        }
        session.store_output(0, when, output_value=outputs, is_conditioning_frame=prompted)


def _clicks(prompt: Prompt, scale: Tensor) -> dict[str, Tensor]:
    """SAM 2 labels a box's corners 2 and 3, points on the object 1, and others 0."""
    marks = [(prompt.box[:2], 2), (prompt.box[2:], 3)] if prompt.box else []
    marks += [(point, 1) for point in prompt.points] + [(point, 0) for point in prompt.outside]
    places, kinds = zip(*marks, strict=True)
    return {
        "point_coords": (torch.tensor(places) * scale)[None, None],
        "point_labels": torch.tensor(kinds, dtype=torch.int32)[None, None],
    }


def _obeys(answer: Sighting, prompt: Prompt, size: Tensor) -> bool:
    side = len(answer.logits)
    x, y = (torch.tensor(prompt.points + prompt.outside) * side / size).long().clamp(max=side - 1).T
    wanted = [True] * len(prompt.points) + [False] * len(prompt.outside)
    return (answer.logits[y, x] > 0).tolist() == wanted


def _attend(
    _module: object,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *_: object,
    scaling: float,
    **__: object,
) -> tuple[Tensor, None]:
    """A CPU's fused attention is three times slower in bfloat16. SAM 2 uses no mask here."""
    query, key, value = (each.bfloat16().contiguous() for each in (query * scaling, key, value))
    blocks = [(rows @ key.mT).softmax(-1) @ value for rows in query.split(512, -2)]
    return torch.cat(blocks, -2).transpose(1, 2).contiguous(), None


def _transformers() -> Any:
    """By name, or mypy would read all of that library."""
    require_extra("label", "transformers")
    return importlib.import_module("transformers")


def _load(name: str, attention: str) -> Any:
    """A copy in the hub's cache serves without asking the network."""
    is_folder = Path(name).is_absolute()
    with _quiet():
        library = _transformers()
        network = library.Sam2VideoModel
        library.AttentionInterface.register("tstm_blocks", _attend)
        for on_disk in (True,) if is_folder else (True, False):
            if not on_disk:
                log.info("Fetching %s from the Hugging Face hub.", name)
            try:
                kind = network.config_class.get_config_dict(name, local_files_only=on_disk)
                if kind[0].get("model_type") != "sam2_video":
                    raise ValueError("its config.json is missing, or is not of SAM 2 for video")
                model, report = network.from_pretrained(
                    name,
                    local_files_only=on_disk,
                    use_safetensors=True,
                    output_loading_info=True,
                    attn_implementation=attention,
                )
                if report["missing_keys"]:
                    raise ValueError("some of its weights are missing")
                return model.float()
            except Exception as error:  # those of the hub and of safetensors share no base
                cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    problem = f"read ({cause})"
    if not is_folder:
        problem = f"fetched ({cause}), and no folder {Path(name).absolute()} exists"
    raise UserError(
        f"The model {name} cannot be {problem}. Give --model a folder with SAM 2's config.json and "
        "model.safetensors, or a name on the Hugging Face hub that this machine can reach."
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The libraries' own notes, such as one for each retry, would bury our message."""
    theirs = _transformers().utils.logging
    loggers = [logging.getLogger(name) for name in ("transformers", "huggingface_hub")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    theirs.disable_progress_bar()
    try:
        yield
    finally:
        theirs.enable_progress_bar()
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
