"""The public names and signatures, which every later version must keep.

After adding to them, run this file as a script to add to the list.
"""

import contextlib
import inspect
import io
import re
from pathlib import Path

import relive
from relive.cli import main

LIST = Path(__file__).parent / "fixtures" / "public_api.txt"


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("relive")


def signature(function):
    full = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in full.parameters.values()]
    return re.sub(
        r" at 0x\w+", "", str(full.replace(parameters=bare, return_annotation=full.empty))
    )


def members(name, cls, public, inherited):
    """Unless `inherited`, only those that `cls` does not get from another public class."""
    bases = [base for base in cls.__mro__[1:] if base in public]
    yield f"class {name}({', '.join(base.__name__ for base in bases)})"
    if inherited:  # a class that had no public base may have got one
        bases = []
        yield f"class {name}()"
    for member in dir(cls):
        owner = next((base for base in cls.__mro__ if member in vars(base)), object)
        hidden = member.startswith("_") and member not in ("__init__", "__call__")
        if is_ours(owner) and not hidden and not any(issubclass(base, owner) for base in bases):
            value = getattr(cls, member)
            yield f"{name}.{member}{signature(value) if callable(value) else ''}"


def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command, "--help"])
    return text.getvalue()


def public_api(inherited=False):
    modules = (relive, relive.fields, relive.training, relive.sb3)
    things = {f"{m.__name__}.{n}": getattr(m, n) for m in modules for n in m.__all__}
    for name, thing in things.items():
        if inspect.isclass(thing):
            yield from members(name, thing, things.values(), inherited)
        else:
            yield name + (signature(thing) if inspect.isfunction(thing) else "")
    for command in re.findall(r"^    (\w+) ", help_of(), re.M):
        flags = sorted(set(re.findall(r"^  (--[\w-]+)", help_of(command), re.M)))
        yield " ".join(["relive", command, *flags])


def still_works(listed, now):
    """Whether `now` is that signature with more arguments, each of which has a default."""
    if listed.startswith("relive "):  # a command, which may get more options
        return set(listed.split()) <= set(now.split())
    now = now.replace("=Ellipsis", "", 1)  # a required argument that has got a second name
    if listed.endswith("(self, *args, **options)"):  # which may now name what it passes on
        listed, now = listed.replace(", *args", ""), now.replace(", *args", "")
    if rest := re.search(r", \*\*\w+\)$", listed):
        listed, now = listed.replace(rest[0], ")"), now.replace(rest[0], ")")
    added = now.removeprefix(f"{listed[:-1]}, ")
    return added != now and all("=" in each or each == "*" for each in added.split(", "))


def without_modules(lines):
    """A class that is a default is public by its name, whichever module defines it."""
    return {re.sub(r"<class 'relive[\w.]*\.", "<class 'relive.", line) for line in lines}


def test_the_public_api_is_the_listed_one():
    present, listed = without_modules(public_api()), without_modules(LIST.read_text().splitlines())
    assert not present - listed
    present |= without_modules(public_api(inherited=True))
    for line in listed - present:
        assert any(still_works(line, now) for now in present), line


if __name__ == "__main__":
    listed = LIST.read_text().splitlines()
    known = without_modules(listed)
    new = [line for line in public_api() if without_modules([line]) - known]
    LIST.write_text("".join(f"{line}\n" for line in dict.fromkeys([*listed, *new])))
