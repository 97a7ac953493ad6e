"""Progress on stderr: bars in a terminal, an occasional line in a log."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from cuvee.core.jobs import ProgressCallback
from cuvee.core.units import format_count
from cuvee.runners.pool import Progress, ProgressListener
from cuvee.terminal.output import note

_LOG_SECONDS = 10


@contextmanager
def byte_progress(stage: str, size: int) -> Iterator[ProgressCallback]:
    """One bar that several threads may advance."""
    done, lock = 0, threading.Lock()
    with progress_display() as watch:

        def advance(more: int, tokens: int = 0) -> None:
            nonlocal done
            with lock:
                done = min(done + more, size)
                watch(Progress(stage, size, done, 0))

        yield advance


@contextmanager
def progress_display() -> Iterator[ProgressListener]:
    console = Console(stderr=True)
    started: dict[str, float] = {}
    shown: dict[str, tuple[float, Progress]] = {}
    tasks: dict[str, bars.TaskID] = {}
    display = bars.Progress(
        bars.TextColumn("{task.description:<8}"),
        bars.BarColumn(bar_width=24),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TextColumn("{task.fields[rate]}"),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        # Its refresh thread could hold a lock at the moment that workers are forked.
        auto_refresh=False,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )

    def watch(progress: Progress) -> None:
        stage, now = progress.stage, time.monotonic()
        seconds = now - started.setdefault(stage, now)
        at, last = shown.get(stage, (now, None))
        pause = 0.1 if console.is_terminal else _LOG_SECONDS
        if last and (last == progress or (now - at < pause and progress.done < progress.size)):
            return
        shown[stage] = (now, progress)
        if console.is_terminal:
            if stage not in tasks:
                tasks[stage] = display.add_task(stage, rate="")
            rate = f"{format_count(progress.tokens / seconds)} tokens/s" if seconds else ""
            display.update(
                tasks[stage],
                total=progress.size,
                completed=progress.done,
                rate=rate if progress.tokens else "",
                refresh=True,
            )
        elif progress.done:
            note(progress.described(seconds))

    if console.is_terminal:
        with display:
            yield watch
    else:
        yield watch
