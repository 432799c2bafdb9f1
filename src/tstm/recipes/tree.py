"""The tree of all settings. Its defaults are the paper's."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, ValidationInfo, create_model, field_validator, model_validator

from tstm.core.errors import UserError
from tstm.core.names import choose
from tstm.core.settings import Settings
from tstm.core.trees import flatten
from tstm.envs.base import EnvSettings
from tstm.envs.demos import EXPERT, source_and_count
from tstm.labels.settings import LabelSettings, SelfLabelSettings, TransferSettings
from tstm.labels.sources import SOURCES
from tstm.methods.table import METHODS, find_method, method_name
from tstm.policy.settings import NetworkSettings, ViewSettings
from tstm.rl.needs import Needs
from tstm.rl.settings import EvaluationSettings, LoopSettings, ReplaySettings, SacSettings
from tstm.segment.settings import SegmenterSettings

ALONE = "alone"
"""A context of validation that leaves out what needs the method itself, or the labels' default."""
BRANCHES = {name: model for name, model in METHODS.items() if model.model_fields}
"""Each method with settings of its own has a branch under its name. SAC has only the core's."""


class RefineSettings(Settings):
    """Teach the segmenter the poses of a trained policy, which random actions never reach."""

    at: float | None = Field(None, gt=0, lt=1)
    """Share of RL after which this happens; none: never."""
    episodes: int = Field(10, ge=1, le=100_000)
    """Episodes of the exploring policy to label."""
    episode_steps: int | None = Field(None, ge=1)
    """Agent steps to take of each; none: all. They are its first, or lie anywhere in its first
    1,000 if it may have over 500."""
    teacher_epochs: int | None = Field(10, ge=1, le=100_000)
    """Further epochs of the teacher, on the old and new clips; none: one for every 2,500 of the
    run's `steps`, and at least 10."""
    student_epochs: int | None = Field(10, ge=1, le=100_000)
    """Further epochs of the student; none: a fifth of the teacher's."""

    def epochs(self, steps: int) -> tuple[int, int]:
        """The teacher's and the student's, in a run of so many steps."""
        teacher = self.teacher_epochs or max(steps // 2500, 10)
        return teacher, self.student_epochs or math.ceil(teacher / 5)


class SharedSettings(Settings):
    method: str = "tstm"
    """A built-in method, or module:Class."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides every random draw of the run."""
    steps: int = Field(500_000, ge=1, le=10**9)
    """Agent steps of RL in all; a larger number trains a finished run on. An agent step holds one
    action for `env.action_repeat` control steps."""
    least_steps: int | None = Field(None, ge=1)
    """From this step on, a run with little left to learn ends early; none: it takes all its
    `steps`. Naming `steps` sets this to none, unless it is named too."""
    window: int = Field(5, ge=1, le=64)
    """k: frames in an observation."""
    backgrounds: str | None = None
    """A folder of images or videos for overlays and swaps; none: generated pictures."""
    demos: str | None = None
    """Demonstrations: a Minari data set's folder or local id, or expert where the suite has one.
    NAME:N takes N episodes."""
    env: EnvSettings = EnvSettings()
    labels: LabelSettings = LabelSettings()
    segmenter: SegmenterSettings = SegmenterSettings()
    transfer: TransferSettings = TransferSettings()
    self_label: SelfLabelSettings = SelfLabelSettings()
    refine: RefineSettings = RefineSettings()
    view: ViewSettings = ViewSettings()
    networks: NetworkSettings = NetworkSettings()
    sac: SacSettings = SacSettings()
    loop: LoopSettings = LoopSettings()
    replay: ReplaySettings = ReplaySettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    custom: dict[str, Any] = {}  # noqa: RUF012
    """The settings of a module:Class method."""

    @field_validator("method")
    @classmethod
    def _known(cls, name: str) -> str:
        return method_name(name)

    @field_validator("demos")
    @classmethod
    def _name_or_folder(cls, demos: str | None) -> str | None:
        if demos is None:
            return None
        name, count = source_and_count(demos.strip())
        if not name or count == 0 or name.startswith(f"{EXPERT}:"):
            raise ValueError("name a data set, or at least one episode, as in expert:20")
        path = Path(name).expanduser()
        if name != EXPERT and (path.exists() or name[0] in ".~"):
            name = str(path.resolve())
        return name if count is None else f"{name}:{count}"

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if self.env.size % 4:
            raise ValueError(f"env.size must be a multiple of 4, not {self.env.size}")
        if self.replay.capacity < 2 * (self.window + (self.sac.n_step or 3)):
            raise ValueError("replay.capacity is too small for this window and sac.n_step")
        if self.view.level.enabled and self.env.camera_count > 1:
            raise ValueError("view.level, as in any_view, takes one camera; name one, or use quick")
        if info.context == ALONE:
            return self
        if self.self_label.enabled and self.labels.folder is None:
            raise ValueError("self_label.enabled needs --labels DIR, a folder in DAVIS layout")
        needs = self.needs  # validates `custom`
        if self.demos and needs.rollout:
            raise ValueError(f"{self.method} learns only from its own steps, so it takes no demos")
        if self.self_label.enabled and needs.labels and not needs.segmenter:
            raise ValueError(f"self_label.enabled needs a teacher, and {self.method} trains none")
        return self

    @property
    def method_settings(self) -> Settings:
        if self.method in METHODS:
            return getattr(self, self.method) if self.method in BRANCHES else Settings()
        model = find_method(self.method).Settings
        for name in self.custom:
            choose(f"custom.{name}", [f"custom.{own}" for own in model.model_fields], "setting")
        return model(**self.custom)

    @property
    def needs(self) -> Needs:
        needs = find_method(self.method).needs(self.method_settings)
        if not isinstance(needs, Needs):
            raise UserError(f"The needs of '{self.method}' must return a kit.Needs, not {needs!r}.")
        return needs

    @property
    def first_student(self) -> str:
        """The stage whose student RL starts with."""
        return "self_student" if self.self_label.enabled else "student"

    @property
    def refines(self) -> bool:
        return bool(self.needs.segmenter and self.refine.at and self.labels.chosen.of_the_task)

    @property
    def refine_step(self) -> int:
        return math.ceil((self.refine.at or 0) * self.steps)

    @property
    def large_segmenter(self) -> bool:
        models = self.segmenter.trained
        return self.needs.segmenter and any(model.architecture == "paper" for model in models)

    @property
    def large_networks(self) -> bool:
        """Whether it trains any of the paper's networks. Only those gain from a GPU."""
        return self.large_segmenter or self.networks.trunk == "paper"

    def listed(self) -> dict[str, Any]:
        """By dotted name, with the settings of every label source."""
        return flatten(self.stored() | {"labels": self.labels.model_dump(mode="json")})

    def stored(self) -> dict[str, Any]:
        """As plain data, without the branches of other methods and label sources.

        A user's method has its defaults written out, since they may be edited later.
        """
        plain = self.model_dump(mode="json", exclude=set(BRANCHES) - {self.method})
        for name in SOURCES.keys() - {self.labels.branch}:
            plain["labels"].pop(name, None)
        if self.method not in METHODS:
            plain["custom"] = self.method_settings.model_dump(mode="json")
        return plain


if TYPE_CHECKING:
    Recipe = SharedSettings
else:
    _branches = {name: (model, model()) for name, model in BRANCHES.items()}
    Recipe = create_model("Recipe", __base__=SharedSettings, __module__=__name__, **_branches)
