"""What tracking adds to the time of `sgg predict`, and how its memory grows. The targets are under 5%, and not at all.

python -m benchmarks.video_cost --input VIDEO --output FOLDER [other options of sgg predict]

Tracking is all that a video needs beyond separate frames: following the camera, importing and running the tracker,
choosing and smoothing the graphs, and finding the events. Linux only.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from maskrcnn_benchmark.cli.main import main as sgg
from maskrcnn_benchmark.common.imports import import_for_good


def main() -> None:
    import_for_good("maskrcnn_benchmark.workflows.predict")  # as the command does
    from maskrcnn_benchmark.data.readers.camera import Camera
    from maskrcnn_benchmark.inference.events import EventFinder
    from maskrcnn_benchmark.inference.tracking import Tracker

    seconds, resident_pages = Counter(), []

    def timed(name: str, method: Callable) -> Callable:
        def run(*arguments: object) -> object:
            before, start = seconds[name], time.thread_time()
            result = method(*arguments)
            seconds[name] = before + time.thread_time() - start  # a method may call itself
            if name == "Tracker.add":
                resident_pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
            return result

        return run

    for owner, method in [(Camera, "follow"), (Tracker, "__init__"), (Tracker, "add"), (EventFinder, "add")]:
        setattr(owner, method, timed(f"{owner.__name__}.{method}", getattr(owner, method)))
    assert sgg(["predict", *sys.argv[1:]]) == 0

    frames, rest = len(resident_pages), time.process_time() - seconds.total()
    print(f"Tracking adds {seconds.total() / rest:.1%} to {rest:.1f} s of processor time, for {frames:,} frames")
    print("In ms a frame:", ", ".join(f"{name} {1000 * taken / frames:.2f}" for name, taken in seconds.items()))
    tenths = [resident_pages[(frames - 1) * tenth // 10] * 4096 / 1e6 for tenth in range(1, 11)]
    print("MB after each tenth:", *(f"{megabytes:.0f}" for megabytes in tenths))


if __name__ == "__main__":
    main()
