"""Give each core its own examples, for a whole step of training or a whole piece of an analysis.

Left to itself, torch splits every operation anew, so most of the data crosses between cores several
times. That can make two cores slower than one.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch

type Submit[Result] = Callable[[Callable[[], Result]], None]

# Beyond this, threads mostly wait for the interpreter's lock.
_MOST_THREADS = 4


@contextmanager
def _pool(size: int, each: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that use `each` cores apiece, as the calling one does meanwhile."""
    before = torch.get_num_threads()
    torch.set_num_threads(each)
    try:
        with ThreadPoolExecutor(size, initializer=torch.set_num_threads, initargs=(each,)) as pool:
            yield pool
    finally:
        torch.set_num_threads(before)


def side_by_side[Result](
    hand_out: Callable[[Submit[Result]], object], worthwhile: bool = True
) -> list[Result]:
    """The results, in order, of the jobs that `hand_out` gives to its argument.

    Jobs only read what they share, and never call a model, whose hooks have state.
    """
    cores, results = torch.get_num_threads(), []
    threads = min(cores, _MOST_THREADS) if worthwhile else 1
    if threads == 1:
        hand_out(lambda job: results.append(job()))
        return results
    waiting: deque[Future[Result]] = deque()

    def submit(job: Callable[[], Result]) -> None:
        waiting.append(pool.submit(job))
        if len(waiting) > 2 * threads:  # Each holds its piece of the table.
            results.append(waiting.popleft().result())

    with _pool(threads, cores // threads) as pool:
        hand_out(submit)
        return results + [future.result() for future in waiting]


def map_side_by_side[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    def hand_out(submit: Submit[Result]) -> None:
        for item in items:
            submit(partial(function, item))

    return side_by_side(hand_out, worthwhile=len(items) > 2 * _MOST_THREADS)


class Shards:
    def __init__(self, most: int) -> None:
        self.threads = torch.get_num_threads()
        self.count = max(
            count
            for count in range(1, self.threads + 1)
            if count == 1 or (count <= most and self.threads % count == 0)
        )
        self._pool: ThreadPoolExecutor | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Outside this block, `map` works through its items in turn, with the same result."""
        if self.count == 1:
            yield
            return
        try:
            with _pool(self.count - 1, self.threads // self.count) as self._pool:
                yield
        finally:
            self._pool = None

    def map[Item, Result](
        self, function: Callable[[Sequence[Item]], Result], items: Sequence[Item]
    ) -> list[Result]:
        first, *rest = (items[k :: self.count] for k in range(min(self.count, len(items))))
        if self._pool is None:
            return [function(shard) for shard in (first, *rest)]
        futures = [self._pool.submit(function, shard) for shard in rest]
        return [function(first), *(future.result() for future in futures)]
