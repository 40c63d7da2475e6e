"""A bar on stderr for reading or writing a dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from relive.runtime.interrupts import always, contextmanager


@contextmanager
def progress_bar(label: str, total: int, shown: bool | None) -> Iterator[Callable[[int], None]]:
    """Gives what advances it by some steps. With None it is `shown` if stderr is a terminal."""
    from rich.console import Console  # only here, since `relive.load` imports this module
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    hidden = not (console.is_terminal if shown is None else shown)
    bar = Progress(*columns, console=console, disable=hidden)
    with always(bar.stop):
        bar.start()
        task = bar.add_task(escape("".join(filter(str.isprintable, label))), total=total)
        yield lambda steps: bar.advance(task, steps)
