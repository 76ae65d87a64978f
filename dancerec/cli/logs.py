"""The log on standard error: progress is a bar on a terminal, and plain lines anywhere else."""

import logging

from rich import progress as bars
from rich.console import Console

from dancerec.utils.progress import printable

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _Handler(logging.Handler):
    _bar: bars.Progress | None = None

    def emit(self, record: logging.LogRecord) -> None:
        state = getattr(record, "progress", None)
        if state and console.is_terminal:
            title, done, total, status = state
            self._bar = self._bar or _start_bar(title, total)
            self._bar.update(self._bar.task_ids[0], completed=done, description=status)
            return
        if self._bar and hasattr(record, "progress"):
            self.close()
        if record.levelno >= logging.INFO:
            console.print(printable(record.getMessage()))

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


def _start_bar(title: str, total: int) -> bars.Progress:
    bar = bars.Progress(
        bars.TextColumn(title, markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar


def show_logs() -> None:
    logger = logging.getLogger("dancerec")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.DEBUG)
