"""Following the camera through a video: how far it has panned, and where the film is cut."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from maskrcnn_benchmark.data.readers.video_decoding import TimedFrame

GLIMPSE_SIDE = 64  # pixels of the small, square copies of frames that are compared
_WINDOW = np.outer(np.hanning(GLIMPSE_SIDE), np.hanning(GLIMPSE_SIDE)) ** 0.25  # fades out the edges
_NOISE = 25.0  # squared levels of 255; it keeps two blank frames alike
# A cut changes this much of the picture, and this much more than the steps before it did.
_CUT_CHANGE = 0.45
_CUT_JUMP = 0.2


class Camera:
    """`glimpse_of` makes the small copy of a frame."""

    def __init__(self, glimpse_of: Callable[[TimedFrame], Image.Image]):
        self.position = np.zeros(2)  # [2] right and down since the last cut, in widths and heights of the frame
        self._glimpse_of = glimpse_of
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # the pixels, and their spectrum
        self._changes = deque([0.0], maxlen=2)

    def follow(self, frames: Sequence[TimedFrame]) -> list[float]:
        """Move on over the next few frames, and return the times of their cuts. As a rule only the last is read."""
        pixels = np.asarray(self._glimpse_of(frames[-1]), np.float32)  # [H, W, 3]
        grey = pixels @ np.ones(3, np.float32)
        spectrum = np.fft.rfft2((grey - grey.mean()) * _WINDOW)
        last_pixels, last_spectrum = self._last or (pixels, spectrum)
        step = _step_between(last_spectrum, spectrum)
        # After a long step, little is left to compare, and two unrelated pictures may fit by chance.
        change = _change_between(last_pixels, pixels, step) + np.abs(step).max() / GLIMPSE_SIDE
        if change > _CUT_CHANGE and len(frames) > 1:  # a cut comes all at once, and quick motion bit by bit
            return [cut for frame in frames for cut in self.follow([frame])]

        is_cut = change > max(_CUT_CHANGE, min(self._changes) + _CUT_JUMP)
        self._last = pixels, spectrum
        self._changes.append(change)
        self.position = np.zeros(2) if is_cut else self.position + step / GLIMPSE_SIDE
        return [frames[-1].start] if is_cut else []


def _step_between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """[2] the pixels that the camera has moved right and down, by phase correlation of two spectra."""
    product = before * after.conj()
    # Dividing by only the root leaves less weight to noise.
    fit = np.fft.irfft2(product / np.sqrt(np.abs(product) + 1e-9))  # [H, W] for each shift, around the edges
    y, x = np.unravel_index(fit.argmax(), fit.shape)
    return np.array([_peak(fit[y], int(x)), _peak(fit[:, x], int(y))])


def _peak(values: np.ndarray, best: int) -> float:
    """The top of the parabola through the best of a circle of values and its neighbours. It may be negative."""
    left, middle, right = values.take([best - 1, best, best + 1], mode="wrap")
    fraction = (right - left) / (2 * (2 * middle - left - right) + 1e-9)
    half = len(values) // 2
    return (best + half) % len(values) - half + fraction


def _change_between(before: np.ndarray, after: np.ndarray, step: np.ndarray) -> float:
    """1 minus the correlation of the part that both pictures show: 0 if only the light differs, about 1 at a cut."""
    x, y = step.round().astype(int)
    first = before[max(y, 0) : GLIMPSE_SIDE + y, max(x, 0) : GLIMPSE_SIDE + x].ravel()
    second = after[max(-y, 0) : GLIMPSE_SIDE - y, max(-x, 0) : GLIMPSE_SIDE - x].ravel()
    covariance = np.cov(first, second) + _NOISE  # [2, 2]
    return float(1 - covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))
