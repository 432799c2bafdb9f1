"""Settings of stage 2. The defaults are the paper's."""

from typing import Self

from pydantic import Field

from tstm.core.settings import Settings


class SacSettings(Settings):
    batch: int = Field(128, ge=2, le=16_384)
    """Transitions in an update."""
    updates_per_step: float = Field(1.0, gt=0, le=100)
    """Updates for each agent step."""
    discount: float | None = Field(0.99, ge=0, lt=1)
    """gamma, for one agent step; none: 1 - 10 / (agent steps in an episode), from 0.95 to 0.99."""
    n_step: int | None = Field(1, ge=1, le=100)
    """Agent steps of reward in a target; none: 3 for up to two actions, 2 up to four, else 1."""
    lr: float = Field(1e-3, gt=0, le=1)
    """Adam's learning rate for actor and critic."""
    lr_decay: float = Field(0.0, ge=0, le=1)
    """Last share of the run, over which that rate falls to a tenth."""
    actor_every: int = Field(2, ge=1)
    """Updates between steps of the actor and the temperature."""
    target_every: int = Field(2, ge=1)
    """Updates between moves of the target critic."""
    tau: float = Field(0.01, gt=0, le=1)
    """Size of that move for the Q heads."""
    encoder_tau: float = Field(0.05, gt=0, le=1)
    """Size of that move for the trunk and projection."""
    alpha: float = Field(0.1, gt=0, le=100)
    """The entropy temperature at the start."""
    alpha_lr: float = Field(1e-4, ge=0, le=1)
    """Its learning rate."""
    alpha_beta: float = Field(0.5, ge=0, lt=1)
    """Adam's first beta for it."""
    entropy: float = Field(-1.0, ge=-20, le=0.69)
    """Target entropy for each action dimension."""
    min_log_std: float = Field(-10.0, ge=-20, lt=2)
    """Lower end of the actor's log standard deviation; the upper is 2."""
    pessimism: float | None = Field(1.0, ge=0, le=1)
    """1 takes the lower of the two Q values, 0 their mean; none: 0 until an episode terminates."""
    shift: int = Field(4, ge=0, le=32)
    """Random shift of a picture, in its own pixels, for the methods that use one."""
    shift_next: bool = True
    """The baselines that shift or crop do so to the next observation too. TSTM never does."""
    share_features: bool = False
    """The actor reads the critic's projection, detached, and has none of its own."""
    normalise_reward: bool = False
    """Divide rewards by the largest one seen; on a benchmark, by at least the action repeat."""
    prediction_weight: float = Field(0.0, ge=0, le=1000)
    """Weight of predicting the later features and the reward from features and actions."""
    autocast: bool = False
    """Run the trunk and the segmenter in bfloat16 during updates. For CUDA; changes results."""
    compile: bool = False
    """Run them through torch.compile during updates. For CUDA; changes rounding."""
    cuda_graphs: bool = False
    """Compile them, and on CUDA replay their kernels as graphs."""

    def for_task(self, episode_steps: int, actions: int) -> Self:
        """With a discount and an `n_step`.

        A longer sum spreads a reward sooner, but holds the exploring actions of an older policy,
        which stray further the more of them there are.
        """
        ruled = {
            "discount": min(max(1 - 10 / episode_steps, 0.95), 0.99),
            "n_step": 3 if actions <= 2 else 2 if actions <= 4 else 1,
        }
        return self.model_copy(update={k: v for k, v in ruled.items() if getattr(self, k) is None})


class PpoSettings(Settings):
    rollout: int = Field(2048, ge=4, le=100_000)
    """Agent steps between updates."""
    epochs: int = Field(4, ge=1, le=1000)
    """Passes over a rollout."""
    batch: int = Field(256, ge=4, le=16_384)
    """Most steps in a minibatch."""
    lr: float = Field(3e-4, gt=0, le=1)
    """Adam's learning rate, for every network."""
    lr_decay: float = Field(0.0, ge=0, le=1)
    """Last share of the run, over which that rate falls to a tenth."""
    discount: float | None = Field(None, ge=0, lt=1)
    """gamma, for one agent step; none: the same as sac.discount."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """lambda of the advantage estimate."""
    clip: float = Field(0.1, gt=0, le=10)
    """epsilon: how far the probability ratio may move from 1."""
    value_clip: float | None = Field(0.1, gt=0)
    """How far a value may move from its old one; none: any distance."""
    value_weight: float = Field(0.5, ge=0, le=1000)
    """Weight of the value loss, which is half a squared error."""
    entropy_weight: float = Field(0.0, ge=0, le=10)
    """Weight of the policy's entropy before its tanh."""
    gradient_clip: float = Field(0.5, gt=0)
    """Largest norm of the whole gradient."""
    log_std: float = Field(0.0, ge=-10, le=2)
    """The policy's log standard deviation at the start."""
    normalise_reward: bool = False
    """Divide rewards by the largest one seen; on a benchmark, by at least the action repeat."""


class LoopSettings(Settings):
    random_steps: int = Field(1000, ge=1)
    """Agent steps of random actions before the first update."""
    hold: int = Field(1, ge=1, le=1000)
    """Agent steps for which each of those actions is held."""
    noise_hold: int = Field(1, ge=1, le=1000)
    """Most agent steps for which the exploring policy keeps one draw of its noise."""
    envs: int = Field(1, ge=1, le=256)
    """Episodes played side by side, in one batch, where the environment allows several and an
    episode has at most 2,000 agent steps."""
    short_episodes: int = Field(0, ge=0, le=100)
    """After each whole episode come so many that share one time limit, to meet more starts and
    goals; fewer, if they would have under 25 steps. The metrics leave them out."""
    round: int = Field(1, ge=1, le=10_000)
    """Agent steps collected between updates. A round also ends with its episode. With several
    `envs`, it is always one episode of each."""
    overlap: bool = False
    """Collect each round, on another core if there is one, while updating on the rounds before
    it. The numbers do not depend on how many cores there are."""


class ReplaySettings(Settings):
    capacity: int = Field(500_000, ge=100, le=100_000_000)
    """Agent steps kept. A shorter run takes only the memory that it needs."""
    on_disk: bool = False
    """Keep the frames in a file in the run's folder, and in memory only what there is room for."""
    demo_share: float = Field(0.5, ge=0, lt=1)
    """With `demos`: their share of each batch. 0 leaves them to the segmenter."""


class EvaluationSettings(Settings):
    episodes: int = Field(30, ge=1, le=100_000)
    """Episodes in each scene."""
    every: int | None = Field(10_000, ge=1)
    """Agent steps between evaluations during training; none: only at the end."""

    def is_due(self, before: int, after: int, last: int) -> bool:
        """After the episode from step `before` to `after`. A curve ends on the final policy."""
        if self.every is None or self.every > last:
            return False
        return before // self.every < after // self.every or after == last
