"""Which stages a recipe has."""

from functools import partial

from tstm.core.runs import SNAPSHOT
from tstm.recipes.tree import Recipe
from tstm.run.stage import Plan, Stage

BEFORE_REFINING = "rl/start"
"""It lies inside `rl`, since the two share one snapshot and one log."""


def plan(recipe: Recipe, with_rl: bool = True) -> Plan:
    from tstm.run import demo_stage  # these load torch
    from tstm.run import rl_stage as rl
    from tstm.run import segmenter_stages as seg

    needs, stages = recipe.needs, Plan()

    def teach(prefix: str, *after: str) -> None:
        """A teacher, if there is one, then a student."""
        reads = "segmenter", "transfer", "backgrounds"
        for role in ("teacher", "student") if recipe.segmenter.distil else ("student",):
            stages[prefix + role] = Stage(partial(seg.teach, prefix, role), after, reads, SNAPSHOT)
            after = (*after, prefix + role)

    shown = ("demos",) if recipe.demos else ()
    if shown:
        stages["demos"] = Stage(demo_stage.gather, (), ("env", "demos"))
    if needs.segmenter or needs.labels:
        stages["labels"] = Stage(seg.label, shown, ("window", "env", "labels"))
    if needs.segmenter:
        teach("", "labels")
        if recipe.self_label.enabled:
            stages["self_labels"] = Stage(seg.self_label, ("student",), ("self_label",))
            stages["self_student"] = Stage(seg.teach_self_student, ("self_labels",), (), SNAPSHOT)
        stages["mask_check"] = Stage(seg.check_masks, (recipe.first_student,))
    if not with_rl:
        return stages
    after: tuple[str, ...] = (recipe.first_student, "mask_check") if needs.segmenter else ()
    after += ("labels",) if needs.labels else ()
    after += shown
    everything = tuple(type(recipe).model_fields)
    if recipe.refines:
        stages[BEFORE_REFINING] = Stage(rl.learn_until_refining, after, everything)
        stages["refine_labels"] = Stage(rl.label_its_frames, ("labels", BEFORE_REFINING))
        teach("refine_", "refine_labels")
        after += (BEFORE_REFINING, "refine_student")
    stages["rl"] = Stage(rl.learn, after, everything)
    return stages
