"""A progress bar on standard error, shown only where that is a terminal or a notebook."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(label: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Gives advance(amount=1), which any thread may call. With no total, the bar shows a count."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield lambda amount=1: None
        return
    columns = (*Progress.get_default_columns(), *[MofNCompleteColumn()] * (total is None))
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        yield lambda amount=1: progress.advance(task, amount)
