"""One run's learning curve."""

from pathlib import Path

import numpy as np

from tstm.core.files import atomic_path
from tstm.core.metrics import read_metrics
from tstm.core.runs import RunFolder


def write_curve(run: Path) -> None:
    """Draw `curve.png`: each training episode's return, and any evaluations along the way."""
    from matplotlib.figure import Figure

    rows, record = read_metrics(run / "rl"), RunFolder(run).record()
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()

    def series(name: str) -> np.ndarray:
        return (
            np.array([(row["agent_step"], row[name]) for row in rows if name in row])
            .reshape(-1, 2)
            .T
        )

    steps, returns = series("return")
    axes.plot(steps, returns, ".", color="C0", alpha=0.3, label="training episode, exploring")
    span = max(1, len(returns) // 20)
    smooth = [returns[max(0, i + 1 - span) : i + 1].mean() for i in range(len(returns))]
    axes.plot(steps, smooth, color="C0", label=f"mean of the last {span}")
    scenes = dict.fromkeys(name for row in rows for name in row if name.startswith("evaluation/"))
    for i, name in enumerate(scenes, 1):
        axes.plot(*series(name), "o-", color=f"C{i}", label=name.removeprefix("evaluation/"))
    axes.set(xlabel="agent steps", ylabel="return")
    axes.set_title(f"{record['method']} on {record['task']}", parse_math=False)
    axes.legend()
    with atomic_path(run / "curve.png") as partial:
        figure.savefig(partial, dpi=110)
