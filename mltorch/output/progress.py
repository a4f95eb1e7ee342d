"""Progress bars on standard error. Those of nested work share one display, and vanish when they are done."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from mltorch.output.escaping import printable
from mltorch.runtime.threads import SharedSetting

errors = Console(markup=False, highlight=False, emoji=False, stderr=True)
_COLUMNS = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
_bars = Progress(*_COLUMNS, console=errors, refresh_per_second=4, transient=True, redirect_stdout=False)
_showing = SharedSetting(lambda: _bars)


@contextmanager
def progress(title: str, total: int, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yields a function of the steps done, and perhaps a new title. Only a terminal or notebook shows the bar."""
    if not (
        shown and (errors.is_terminal or errors.is_jupyter) and threading.current_thread() is threading.main_thread()
    ):
        yield lambda done, title="": None
        return
    with _showing:
        bar = _bars.add_task(printable(title), total=total)
        try:
            yield lambda done, own="": _bars.update(bar, completed=done, description=printable(own or title))
        finally:
            _bars.remove_task(bar)
