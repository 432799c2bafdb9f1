"""Ask for prompts in a window."""

import os
import sys
from typing import Any

from tstm.core.types import Frames
from tstm.media.masks import PALETTE
from tstm.tools.label.prompts import Spot

_HELP = "Drag a box around each object, or click on it. Backspace undoes, Enter starts."
_SHORTEST_DRAG = 5


def ask(frame: Frames, title: str, number: int | None) -> list[Spot] | None:
    """The boxes and points in order, or None if no window can be opened."""
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if not has_display and (sys.platform == "linux" or os.environ.get("SSH_CONNECTION")):
        return None
    from matplotlib import pyplot

    try:
        figure = pyplot.figure(title, figsize=(11, 7), layout="constrained")
    except (ImportError, RuntimeError):
        return None
    try:
        if figure.canvas.required_interactive_framework is None:
            return None
        marks = Marks(figure, frame, number)
        pyplot.show()
        return marks.spots if marks.accepted else []
    finally:
        pyplot.close(figure)


class Marks:
    """Collects what is clicked and dragged in a figure. With a `number`, all is of that object."""

    def __init__(self, figure: Any, frame: Frames, number: int | None) -> None:
        self.spots, self.accepted = list[Spot](), False
        self._figure, self._number, self._axes = figure, number, figure.add_subplot()
        self._size, self._drawn, self._start = frame.shape[1::-1], list[Any](), None
        self._axes.imshow(frame, extent=(0, *self._size, 0))
        self._axes.set(title=_HELP, autoscale_on=False)
        for name in ("button_press", "motion_notify", "button_release", "key_press"):
            figure.canvas.mpl_connect(f"{name}_event", getattr(self, f"_{name}"))

    def _button_press(self, event: Any) -> None:
        zooming = self._figure.canvas.widgetlock.locked()
        self._start = event if event.inaxes and event.button == 1 and not zooming else None

    def _motion_notify(self, event: Any) -> None:
        if self._start:
            self._draw([*self.spots, self._spot(self._start, event)])

    def _button_release(self, event: Any) -> None:
        if self._start:
            self.spots.append(self._spot(self._start, event))
            self._start = None
            self._draw(self.spots)

    def _key_press(self, event: Any) -> None:
        if event.key == "backspace":
            self.spots = self.spots[:-1]
            self._draw(self.spots)
        elif event.key == "enter":
            from matplotlib import pyplot

            self.accepted = True
            pyplot.close(self._figure)

    def _spot(self, start: Any, end: Any) -> Spot:
        """A drag may end beyond the frame's edge."""
        to_pixels = self._axes.transData.inverted().transform
        corners = to_pixels([(start.x, start.y), (end.x, end.y)]).clip(0, self._size).round()
        dragged = min(abs(end.x - start.x), abs(end.y - start.y)) >= _SHORTEST_DRAG
        return tuple((corners.ravel() if dragged else corners[0]).tolist())

    def _draw(self, spots: list[Spot]) -> None:
        while self._drawn:
            self._drawn.pop().remove()
        for position, spot in enumerate(spots, 1):
            number, (x0, y0), (x1, y1) = self._number or position, spot[:2], spot[-2:]
            colour = tuple(PALETTE[number % len(PALETTE)] / 255)
            self._drawn += self._axes.plot(
                [x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], ".-", c=colour
            )
            self._drawn.append(self._axes.text(x0, y0, f" {number}", c=colour, va="top", size=14))
        self._figure.canvas.draw_idle()
