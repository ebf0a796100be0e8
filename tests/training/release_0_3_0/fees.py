from pathlib import Path

import gymnasium


class Fee(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.fee = float(Path("fee.txt").read_text())

    def reward(self, reward):
        return reward - self.fee
