"""The standard preprocessing of Atari games, applied by default to ``ALE/...`` environments."""

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from zoo.arrays import Array


class Atari(FrameStackObservation[Array, int]):
    """A stack of four grayscale frames of 84 x 84 pixels, with a frame skip of 4."""

    def __init__(self, env: gymnasium.Env[Array, int]) -> None:
        has_frame_skip = getattr(env.unwrapped, "_frameskip", 1) != 1
        super().__init__(AtariPreprocessing(env, frame_skip=1 if has_frame_skip else 4), 4)
