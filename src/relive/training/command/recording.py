"""Records what an environment renders as an MP4 file."""

from fractions import Fraction
from typing import IO, Any

import gymnasium as gym
import numpy as np

from relive.media import video
from relive.training.collecting.stepping import Env

_USUAL_FPS = 30


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Adds a frame for each reset and each step. The video is whole after ``close``.

    Args:
        env: one that was made with ``render_mode="rgb_array"``.
    """

    def __init__(self, env: Env, file: IO[bytes]) -> None:
        super().__init__(env)
        fps = Fraction(env.metadata.get("render_fps") or _USUAL_FPS).limit_denominator(1001)
        self._container = video.av().open(file, "w", format="mp4")
        self._stream = self._container.add_stream("libx264", fps, {"preset": "veryfast"})
        self._frames = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self._record()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._record()
        return result

    def close(self) -> None:
        self.env.close()
        if self._frames:
            self._container.mux(self._stream.encode(None))
        self._container.close()

    def _record(self) -> None:
        image = np.asarray(self.env.render())
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise ValueError(
                f"the environment must render uint8 [height, width, 3], got {image.dtype} "
                f"{list(image.shape)}"
            )
        # Players want yuv420p, whose sides are even.
        image = np.pad(image, [(0, side % 2) for side in image.shape[:2]] + [(0, 0)], "edge")
        if not self._frames:
            self._stream.height, self._stream.width = image.shape[:2]
        frame = video.av().VideoFrame.from_ndarray(image, "rgb24")
        frame.pts, self._frames = self._frames, self._frames + 1
        self._container.mux(self._stream.encode(frame))
