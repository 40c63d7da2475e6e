"""The two ways to write a program, and its expansion over options."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from textwrap import dedent

from . import fixtures, observing


@dataclass
class Program:
    topic: str
    name: str
    run: Callable
    grid: dict
    misuse: bool = False

    def cases(self) -> list[dict]:
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]


PROGRAMS: list[Program] = []


def program(topic: str, **grid):
    """Register a generator of (label, observation). It takes the library, and its options."""

    def register(run):
        PROGRAMS.append(Program(topic, run.__name__.replace("_", " "), run, grid))
        return run

    return register


class Lines:
    """A program that is text, so that a difference is printed with the code that shows it.

    `title` is "topic: name". With `misuse`, the class of an exception is an observation too.
    """

    def __init__(self, title: str, setup: str = "", *, misuse: bool = False, **grid):
        self.title, self.setup, self.misuse, self.grid = title, setup, misuse, grid

    def add(self, text: str) -> None:
        """Register a case for each line of `text`, to run after whatever is above "---".

        An indented line goes on with the case above it. A case's last statement is the expression
        to observe. It sees the options, the library's names, `fixtures` and `observing`.
        """
        setup, _, cases = dedent(text).rpartition("---")

        def run(lib, line, **options):
            names = vars(fixtures) | vars(observing) | vars(lib) | options | {"lib": lib}
            *statements, expression = line.split("; ")
            exec(dedent(self.setup) + setup, names)
            yield "set up", True
            exec("\n".join(statements), names)
            yield "", eval(expression, names)

        grid = self.grid | {"line": re.sub(r"\n +", "; ", cases.strip()).splitlines()}
        PROGRAMS.append(Program(*self.title.split(": "), run, grid, self.misuse))
