"""What `tstm bench` measures. Importing this loads no torch."""

from dataclasses import dataclass, fields

from tstm.core.errors import UserError

PARTS = ("update", "paper", "action", "evaluation", "replay", "methods")
"""`update` is that of the recipe `code`, and `paper` that of the recipe `paper`."""
LIMITS = {
    "repeats": (1, 100),
    "batch": (2, 1024),
    "size": (44, 256),
    "episodes": (1, 1000),
    "episode_steps": (1, 100_000),
    "frames": (10, 100_000),
}


@dataclass(frozen=True)
class Options:
    """The defaults are the paper's sizes."""

    parts: tuple[str, ...] = PARTS
    task: str = "walker_walk"
    methods: tuple[str, ...] | None = None
    repeats: int = 3
    batch: int = 128
    size: int = 84
    episodes: int = 30
    episode_steps: int | None = None
    frames: int = 5000
    """In the smaller of the two replays."""
    device: str = "auto"
    threads: int | None = None
    speedups: tuple[str, ...] = ()
    """Which of the settings sac.autocast, sac.compile and sac.cuda_graphs are on."""

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.name in LIMITS):
            value, (low, high) = getattr(self, name), LIMITS[name]
            if value is not None and not low <= value <= high:
                flag = name.replace("_", "-")
                raise UserError(f"--{flag} must be from {low} to {high}, not {value}.")

    @property
    def settings(self) -> dict[str, object]:
        """As overrides of a recipe."""
        sizes = {"sac.batch": self.batch, "env.size": self.size}
        switches = {f"sac.{name}": True for name in self.speedups}
        return {**sizes, **switches, "env.episode_steps": self.episode_steps}
