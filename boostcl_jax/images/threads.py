"""Work that runs on threads a little ahead of its consumer, in order and in bounded memory."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from boostcl_jax.runtime import devices

T = TypeVar("T")
Result = TypeVar("Result")

MOST_THREADS = 32  # Pillow releases the GIL only to decode and resize, so more threads would just queue.


def map_ahead(
    function: Callable[[T], Result], items: Iterable[T], *, ahead: int, threads: int = MOST_THREADS
) -> Generator[Result, None, None]:
    """An ordered `map` on threads, at most one a core, that runs at most `ahead` items before its consumer."""
    pool = ThreadPoolExecutor(min(threads, devices.cores()), thread_name_prefix="boostcl-loader")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # No waiting: the garbage collector may close this generator on one of the pool's own threads.
        pool.shutdown(wait=False, cancel_futures=True)


def prefetch(items: Iterable[T], ahead: int = 2) -> Generator[T, None, None]:
    """Yields the items, which one other thread makes while the consumer works. An error arrives in its turn."""
    source = iter(items)
    end: Any = object()
    with closing(map_ahead(lambda _: next(source, end), itertools.count(), ahead=ahead, threads=1)) as made:
        yield from itertools.takewhile(lambda item: item is not end, made)
