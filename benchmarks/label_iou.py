"""How well labels from frames alone match the true masks: python benchmarks/label_iou.py TASK"""

import sys

import numpy as np

from tstm.core.types import Clip, mask_iou
from tstm.envs.base import EnvSettings
from tstm.envs.tasks import find_task
from tstm.labels.sources import flow, motion

env = find_task(sys.argv[1]).make(settings=EnvSettings(cheap_render=True), training=True)
rng, clips, truth = np.random.default_rng(1), [], []
for episode in range(10):
    frames = [env.reset(seed=1 if episode == 0 else None)[0]]
    truth.append(env.mask())
    for _ in range(49):
        frames.append(env.step(rng.uniform(-1, 1, env.action_space.shape))[0])
        truth.append(env.mask())
    clips.append(Clip(np.stack(frames)))
for name, labelled in {
    "motion": motion.label(clips, motion.MotionSettings()),
    "flow": flow.label(clips, flow.FlowSettings()),
    "flow, plain": flow.label(clips, flow.FlowSettings(plain=True)),
}.items():
    masks = np.concatenate([clip.masks for clip in labelled])
    print(f"{name}: {mask_iou(masks, np.array(truth)).mean():.2f}")
