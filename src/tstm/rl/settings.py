"""Settings of the SAC core. The defaults are the paper's."""

from pydantic import Field

from tstm.core.settings import Settings


class SacSettings(Settings):
    batch: int = Field(128, ge=2, le=16_384)
    """Transitions in an update."""
    updates_per_step: float = Field(1.0, gt=0, le=100)
    """Updates for each agent step."""
    discount: float = Field(0.99, ge=0, lt=1)
    """gamma, for one agent step."""
    n_step: int = Field(1, ge=1, le=100)
    """Agent steps of reward in a target."""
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
    pessimism: float = Field(1.0, ge=0, le=1)
    """1 takes the lower of the two Q values, 0 their mean."""
    shift: int = Field(4, ge=0, le=32)
    """Random shift of a picture, in its own pixels, for the methods that use one."""
    shift_next: bool = True
    """The baselines that shift or crop do so to the next observation too. TSTM never does."""
    share_features: bool = False
    """The actor reads the critic's projection, detached, and has none of its own."""
    normalise_reward: bool = False
    """Divide rewards by the action repeat, or by the largest reward seen if that is more."""
    prediction_weight: float = Field(0.0, ge=0, le=1000)
    """Weight of predicting the later features and the reward from features and actions."""
    autocast: bool = False
    """Run the trunk and the segmenter in bfloat16 during updates. For CUDA; changes results."""
    compile: bool = False
    """Run them through torch.compile during updates. For CUDA; changes rounding."""
    cuda_graphs: bool = False
    """Compile them, and on CUDA replay their kernels as graphs."""
