"""What the user says about an object in a frame."""

from collections.abc import Sequence

from pydantic import BaseModel

from tstm.core.errors import UserError

MOST_OBJECTS = 16
Spot = tuple[float, ...]
"""A point (x, y) or a box (x0, y0, x1, y1), in pixels of the upright frame."""


class Prompt(BaseModel):
    object: int
    frame: int
    box: Spot | None = None
    points: list[Spot] = []
    outside: list[Spot] = []
    """Points that are not on the object."""


def written(spot: Spot) -> str:
    return ",".join(f"{number:g}" for number in spot)


def as_flags(prompt: Prompt) -> str:
    boxes = [prompt.box] if prompt.box else []
    kinds = {"box": boxes, "point": prompt.points, "exclude": prompt.outside}
    flags = (f"--{kind} {written(spot)}" for kind, spots in kinds.items() for spot in spots)
    return f"--frame {prompt.frame} --object {prompt.object} {' '.join(flags)}"


def make_prompts(
    spots: Sequence[Sequence[float]],
    outside: Sequence[Sequence[float]],
    frame: int,
    number: int | None,
) -> list[Prompt]:
    """Each spot is one object, counted from 1; or all of them are of the object `number`."""
    marks, against = [_spot(spot) for spot in spots], [_spot(spot) for spot in outside]
    if number is None and against and len(marks) != 1:
        raise UserError("An excluded point belongs to one object. Name it with --object.")
    if any(len(spot) != 2 for spot in against):
        raise UserError("Only points can be excluded. Give X,Y.")
    if not 1 <= (len(marks) or 1 if number is None else number) <= MOST_OBJECTS:
        raise UserError(f"Objects are numbered from 1 to {MOST_OBJECTS}. Give fewer or lower ones.")
    groups = {n: [spot] for n, spot in enumerate(marks, 1)} if number is None else {number: marks}
    prompts = []
    for n, group in groups.items():
        boxes, points = ([spot for spot in group if len(spot) == size] for size in (4, 2))
        if len(boxes) > 1:
            raise UserError(f"Object {n} has {len(boxes)} boxes. Give one, and points beside it.")
        if group or against:
            box = boxes[0] if boxes else None
            prompts.append(Prompt(object=n, frame=frame, box=box, points=points, outside=against))
    return prompts


def _spot(numbers: Sequence[float]) -> Spot:
    try:
        spot = tuple(map(float, numbers))
    except (TypeError, ValueError):
        spot = ()
    if len(spot) == 2:
        return spot
    if len(spot) != 4:
        raise UserError(f"The prompt {numbers!r} is no point (x, y) or box (x0, y0, x1, y1).")
    (left, right), (top, bottom) = sorted(spot[::2]), sorted(spot[1::2])
    if right <= 1 and bottom <= 1 and min(left, top) >= 0:
        raise UserError(f"The box {written(spot)} is under a pixel. Give pixels, not shares.")
    if left == right or top == bottom:
        raise UserError(f"The box {written(spot)} has no area. Give two opposite corners.")
    return left, top, right, bottom


def check_inside(prompts: Sequence[Prompt], width: int, height: int, clip: object) -> None:
    for prompt in prompts:
        for spot in filter(None, [prompt.box, *prompt.points, *prompt.outside]):
            if not all(
                0 <= at <= side for at, side in zip(spot, 2 * (width, height), strict=False)
            ):
                kind = "box" if len(spot) == 4 else "point"
                raise UserError(
                    f"The {kind} {written(spot)} reaches outside the frame: {clip} is {width} "
                    f"pixels wide and {height} high. Give x from the left and y from the top; "
                    "with no prompt, `tstm label` shows the frame."
                )


def without(prompts: Sequence[Prompt], frame: int | None, number: int | None) -> list[Prompt]:
    """All but the prompt of that object on that frame."""
    kept = [prompt for prompt in prompts if (prompt.frame, prompt.object) != (frame, number)]
    if not prompts:
        raise UserError("This clip has no prompt to drop. Give the --out that holds its labels.")
    if len(kept) == len(prompts):
        known = "; ".join(map(as_flags, prompts))
        raise UserError(f"Give --drop the --frame and --object of one of these prompts: {known}.")
    if not kept:
        raise UserError("That is the clip's only prompt. Give the right one first, then drop it.")
    return kept


def merged(earlier: Sequence[Prompt], given: Sequence[Prompt]) -> list[Prompt]:
    """A prompt replaces an earlier one for the same object and frame."""
    by_place = {(prompt.object, prompt.frame): prompt for prompt in (*earlier, *given)}
    prompts = [by_place[place] for place in sorted(by_place)]
    for first in {prompt.object: prompt for prompt in prompts[::-1]}.values():
        if not first.box and not first.points:
            raise UserError(
                f"Object {first.object} has only excluded points on frame {first.frame}, its "
                "first prompt. Give its --box or --point with them."
            )
    return prompts
