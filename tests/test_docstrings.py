"""Every public callable shows its arguments, and says what each is for and what it returns.

Run as a script, this lists what is lacking in the source files under the given paths.
"""

import inspect
import pkgutil
import re
import sys
from pathlib import Path

import relive

MODULES = (relive, relive.fields, relive.training, relive.sb3)
SECTION = re.compile(r"^(\w+):\n((?:(?:    .*)?\n)*)", re.M)


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("relive")


def sections(doc):
    return dict(SECTION.findall(f"{doc}\n"))


def faults_of_call(call, doc, returns):
    parameters = inspect.signature(call).parameters.values()
    parameters = [p for p in parameters if p.name not in ("self", "cls")]
    if {p.kind for p in parameters} == {
        inspect.Parameter.VAR_POSITIONAL,
        inspect.Parameter.VAR_KEYWORD,
    }:
        yield "its signature hides its arguments"
    described = set(re.findall(r"^    \**(\w+):", sections(doc).get("Args", ""), re.M))
    names = {p.name for p in parameters}
    if names - described:
        yield f"Args lacks {', '.join(sorted(names - described))}"
    if described - names and all(p.kind is not p.VAR_KEYWORD for p in parameters):
        yield f"Args has {', '.join(sorted(described - names))}, which it does not take"
    returns = returns and inspect.signature(call).return_annotation not in (
        None,
        "None",
        "NoReturn",
    )
    if returns and not {"Returns", "Yields"} & sections(doc).keys():
        yield "no Returns"


def docstring_of(cls, member):
    """An override without one has its base's."""
    values = (vars(base)[member] for base in cls.__mro__ if member in vars(base))
    functions = (getattr(value, "__func__", value) for value in values)
    return inspect.cleandoc(next((f.__doc__ for f in functions if f.__doc__), ""))


def faults_of_class(cls):
    """Each with the class that defines the member."""
    doc = inspect.cleandoc(cls.__doc__ or "")
    if not doc:
        yield cls, "", "no docstring"
    elif is_ours(cls.__init__):
        yield from ((cls, "", fault) for fault in faults_of_call(cls, doc, returns=False))
    for member in dir(cls):
        owner = next((base for base in cls.__mro__ if member in vars(base)), object)
        if not is_ours(owner) or (member.startswith("_") and member != "__call__"):
            continue
        value = getattr(cls, member)
        if (inspect.isroutine(value) and callable(value)) or isinstance(value, property):
            if not (doc := docstring_of(cls, member)):
                yield owner, f".{member}", "no docstring"
            elif callable(value):
                faults = faults_of_call(value, doc, returns=True)
                yield from ((owner, f".{member}", fault) for fault in faults)


def faults():
    things = [getattr(module, name) for module in MODULES for name in module.__all__]
    found = []
    for thing in things:
        if inspect.isclass(thing):
            found += faults_of_class(thing)
        elif inspect.isfunction(thing):
            doc = inspect.getdoc(thing)
            lacks = faults_of_call(thing, doc, returns=True) if doc else ["no docstring"]
            found += [(thing, "", fault) for fault in lacks]
    return sorted(
        {
            (Path(sys.modules[owner.__module__].__file__), f"{owner.__name__}{member}: {fault}")
            for owner, member, fault in found
        }
    )


def test_every_public_callable_is_documented():
    assert [fault for _, fault in faults()] == []


def reference():
    """Each thing that it shows, with its options."""
    for page in (Path(__file__).parents[1] / "docs" / "reference").glob("*.md"):
        for path, options in re.findall(r"^::: (.*)\n((?:    .*\n)*)", page.read_text(), re.M):
            yield pkgutil.resolve_name(path), options


def test_the_reference_has_the_methods_that_come_from_an_internal_base():
    classes = {thing: options for thing, options in reference() if inspect.isclass(thing)}
    for cls, options in classes.items():
        if not classes.keys() & cls.__mro__[1:]:
            names = {name for base in filter(is_ours, cls.__mro__[1:]) for name in vars(base)}
            inherited = {name for name in names - vars(cls).keys() if not name.startswith("_")}
            methods = [name for name in inherited if callable(getattr(cls, name))]
            assert not methods or "inherited_members" in options, (cls, methods)


def test_the_reference_has_every_public_name():
    listed = {id(thing) for thing, _ in reference()}
    missing = [
        n for module in MODULES for n in module.__all__ if id(getattr(module, n)) not in listed
    ]
    assert missing == []


def test_what_a_docstring_lacks_is_found():
    def scale(value, factor=2) -> int:
        """Multiply.

        Args:
            value: a number.
            times: how often.
        """

    assert list(faults_of_call(scale, inspect.getdoc(scale), returns=True)) == [
        "Args lacks factor",
        "Args has times, which it does not take",
        "no Returns",
    ]


if __name__ == "__main__":
    for file, fault in faults():
        if any(file.is_relative_to(Path(path).resolve()) for path in sys.argv[1:] or "."):
            print(f"{file.relative_to(Path(relive.__file__).parent)}: {fault}")
