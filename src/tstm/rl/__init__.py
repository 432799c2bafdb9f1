"""What the methods share: the SAC and PPO cores, replay, the loop and scoring."""
