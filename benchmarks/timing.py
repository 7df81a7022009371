"""Time a call, watch its memory, and print a row of Markdown."""

import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from statistics import median

import psutil

_ENOUGH_SECONDS = 0.3


def seconds(call: Callable[[], object]) -> float:
    """One call if it is slow; otherwise the median of several, after one to warm up."""
    times: list[float] = []
    while sum(times) < _ENOUGH_SECONDS and len(times) < 20:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return median(times[1:] or times)


def with_peak(call: Callable[[], object], of_children: bool = False) -> tuple[float, float]:
    """Seconds, and the most resident gigabytes seen in this process or its children."""
    me, peak, done = psutil.Process(), [0], threading.Event()

    def watch() -> None:
        while True:
            with suppress(psutil.Error):
                peak.append(
                    sum(each.memory_info().rss for each in (me.children(True) if of_children else [me]))
                )
            if done.wait(0.02):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return seconds(call), max(peak) / 1e9
    finally:
        done.set()
        watcher.join()


def duration(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def command(*arguments: object) -> Callable[[], object]:
    return lambda: subprocess.run(list(map(str, arguments)), check=True, capture_output=True)
