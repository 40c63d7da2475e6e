"""Run every program on both libraries, and print the differences and the agreement."""

from __future__ import annotations

import argparse
import importlib
import logging
import re
import signal
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import torch

import relive

from . import buffers, episodes, parts, saving, surface  # noqa: F401 (they register programs)
from .declared import INTENDED, KNOWN_GAPS
from .observing import facts
from .registry import PROGRAMS, Program

VERDICTS = ["same", "intended", "known gap", "differs", "accepts more", "both refuse"]


class Hang(BaseException):
    """A case took too long. It is no `Exception`, so that neither library catches it."""


def hang(*_):
    raise Hang


def libraries() -> tuple[SimpleNamespace, SimpleNamespace]:
    names = {}
    for part in (".replay_buffers.scheduler", ".replay_buffers", ""):
        names |= vars(importlib.import_module(f"torchrl.data{part}"))
    names = {name: value for name, value in names.items() if not name.startswith("_")}
    wanted = {name for name in names if name[0].isupper() or name in surface.FUNCTIONS}
    return (
        SimpleNamespace(**{name: names[name] for name in wanted}),
        SimpleNamespace(**{name: getattr(relive, name) for name in wanted & set(relive.__all__)}),
    )


def observe(program: Program, lib, case: dict) -> tuple[dict, BaseException | None]:
    torch.manual_seed(0)
    np.random.seed(0)
    seen = {}
    signal.alarm(20)
    try:
        for label, value in program.run(lib, **case):
            seen[label] = facts(value, label)
    except (Exception, Hang) as error:
        return seen, error.with_traceback(None)
    finally:
        signal.alarm(0)
    return seen, None


def described(error: BaseException | None) -> str:
    return f"raises {type(error).__name__}({' '.join(str(error).split())[:110]})"


def compare(program: Program, case: dict, theirs, ours) -> tuple[str, list[str]]:
    """A verdict, and what differs. Whatever TorchRL showed before it raised is compared too."""
    expected, their_error = observe(program, theirs, case)
    found, our_error = observe(program, ours, case)
    differences = []
    for label, left in expected.items():
        if label not in found:
            shown = next(iter(left.values()))
            return "differs", [*differences, f"{label}: {shown!s:.60} | {described(our_error)}"]
        right = found[label]
        for path in left | right:
            parent = path.rpartition("/")[0]
            # The children of something that only one side has would repeat the difference.
            if left.get(path) != right.get(path) and (parent in left) == (parent in right):
                pair = left.get(path, "absent"), right.get(path, "absent")
                differences.append(f"{path}: {pair[0]!s:.130} | {pair[1]!s:.130}")
    if differences:
        return "differs", differences
    if their_error is None:
        return "same", []
    if our_error is None:
        return "accepts more", [described(their_error)]
    if not program.misuse or not expected:
        return "both refuse", [f"{described(their_error)} | {described(our_error)}"]
    # An `except` clause written for TorchRL must catch Relive's error.
    if isinstance(our_error, type(their_error)):
        return "same", []
    return "differs", [f"{described(their_error)} | {described(our_error)}"]


def declared(line: str, table: dict[str, str]) -> bool:
    return any(re.search(pattern, line) for pattern in table.values())


def judge(program: Program, theirs, ours, verbose: bool) -> Counter:
    verdicts, reports = Counter(), defaultdict(list)
    for case in program.cases():
        options = ", ".join(v if k == "line" else f"{k}={v}" for k, v in case.items())
        verdict, notes = compare(program, case, theirs, ours)
        if verdict == "differs":
            where = f"{program.topic}: {program.name} [{options}] "
            left = [note for note in notes if not declared(where + note, INTENDED)]
            gap = all(declared(where + note, KNOWN_GAPS) for note in left)
            verdict = "intended" if not left else "known gap" if gap else "differs"
            notes = left or notes
        verdicts[verdict] += 1
        if verdict == "differs" or (verbose and notes):
            reports[verdict, case.get("line"), notes[0]].append(options)
    for (verdict, _, note), cases in reports.items():
        more = f" and {len(cases) - 1} more" if len(cases) > 1 else ""
        print(f"{verdict}: {program.topic}: {program.name} [{cases[0]}]{more} {note}", flush=True)
    return verdicts


def summary(title: str, tallies: list[Counter]) -> str:
    """Each program has a weight of one, which the cases that TorchRL can run share."""
    weights, cases = Counter(), sum(tallies, Counter())
    for tally in tallies:
        compared = {verdict: tally[verdict] for verdict in VERDICTS[:4] if tally[verdict]}
        weights.update({verdict: n / sum(compared.values()) for verdict, n in compared.items()})
    total = weights.total()
    figures = [
        f"{weights['same'] / whole:.1%}" if whole > 1e-9 else "-"
        for whole in (total - weights["intended"], total)
    ]
    return row(title, len(tallies), *(cases[verdict] for verdict in VERDICTS), *figures)


def row(title: str, *cells) -> str:
    return f"{title:18}" + "".join(f"{cell:>13}" for cell in cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='a regex for "topic: program"')
    parser.add_argument("-v", "--verbose", action="store_true", help="also list cases set apart")
    arguments = parser.parse_args()
    chosen = [p for p in PROGRAMS if re.search(arguments.pattern, f"{p.topic}: {p.name}")]
    if not chosen:
        parser.error("no program matches")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, hang)
    theirs, ours = libraries()
    topics, failed = defaultdict(list), False
    print("Each difference reads: what TorchRL gives | what Relive gives")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for program in chosen:
            tally = judge(program, theirs, ours, arguments.verbose)
            if not any(tally[verdict] for verdict in VERDICTS[:4]):
                print(f"broken: {program.topic}: {program.name} has no case that TorchRL runs")
                failed = True
            failed |= bool(tally["differs"])
            topics[program.topic].append(tally)
    tempfile.tempdir = None
    print("\n" + row("", "programs", *VERDICTS, "agreement", "strictly"))
    for topic, tallies in topics.items():
        print(summary(topic, tallies))
    print(summary("in all", [tally for tallies in topics.values() for tally in tallies]))
    print('"Agreement" leaves intended differences out; "strictly" counts them against Relive.')
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
