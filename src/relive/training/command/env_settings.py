"""The settings that say which environment a run plays. Nothing in them is evaluated as code."""

import ast
import dataclasses
import math
import reprlib
from collections.abc import Mapping
from typing import Any

from typing_extensions import Self

from relive.training.algorithms.environments import Wrapper, make_env
from relive.training.collecting.stepping import Env
from relive.training.command.settings import parse_value

ARGUMENT_PREFIX = "env."
ENV_KEYS = ("env", "wrappers", "flatten_dicts")
_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf}
# The last two are how Python's parser refuses text that is nested too deeply.
_NOT_A_LITERAL = (SyntaxError, TypeError, ValueError, MemoryError, RecursionError)


@dataclasses.dataclass(frozen=True)
class EnvSettings:
    """Two are equal if they make the same environment, however their values were written."""

    env_id: str
    arguments: dict[str, Any]
    wrappers: tuple[Wrapper, ...]
    flatten_dicts: bool
    saved: dict[str, Any] = dataclasses.field(compare=False)  # as `config.yaml` has them

    @classmethod
    def parse(cls, settings: Mapping[str, str]) -> Self:
        """Other keys than the environment's are passed over."""
        typed = {key: text for key, text in settings.items() if key.startswith(ARGUMENT_PREFIX)}
        arguments = {key.removeprefix(ARGUMENT_PREFIX): _value(text) for key, text in typed.items()}
        wrappers, texts = _parse_wrappers(settings.get("wrappers", ""))
        flatten = parse_value("flatten_dicts", bool, settings.get("flatten_dicts", "false"))
        saved = {"env": settings["env"], **typed, "wrappers": texts, "flatten_dicts": flatten}
        return cls(settings["env"], arguments, wrappers, flatten, saved)

    def make(self, **arguments: Any) -> Env:
        return make_env(
            self.env_id, self.arguments | arguments, self.wrappers, flatten_dicts=self.flatten_dicts
        )

    def notes(self) -> list[str]:
        return [
            f"each environment keeps its own statistics for {name}, and they are not saved; "
            "evaluations and the saved policy will see other observations than training did"
            for name, *_ in self.wrappers
            if name.rpartition(".")[2] == "NormalizeObservation"
        ]


class _BareWords(ast.NodeTransformer):
    """Reads ``true`` and ``[red, green]`` as YAML would."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_WORDS.get(node.id.lower(), node.id))


def _literal(node: ast.expr) -> Any:
    return ast.literal_eval(_BareWords().visit(node))


def _value(text: str) -> Any:
    """A Python literal, or else the text itself."""
    try:
        return _literal(ast.parse(text.strip(), mode="eval").body)
    except _NOT_A_LITERAL:
        return text


def _parse_wrappers(text: str) -> tuple[tuple[Wrapper, ...], list[str]]:
    """Those of ``A,module.B(1, c=2)``, with or without brackets, and the text of each."""
    inner = text.strip().removeprefix("[").removesuffix("]")
    try:
        listed = ast.parse(f"[{inner}]", mode="eval").body
        nodes = listed.elts if isinstance(listed, ast.List) else [listed]
        texts = [ast.unparse(node) for node in nodes]
        return tuple(map(_wrapper, nodes)), texts
    except _NOT_A_LITERAL:
        raise ValueError(
            "wrappers must be classes with plain values as arguments, such as "
            f"'ClipAction,my_module.Noise(std=0.1)'; got {reprlib.repr(text)}"
        ) from None


def _wrapper(node: ast.expr) -> Wrapper:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = ast.unparse(call.func)
    if not all(map(str.isidentifier, name.split("."))):
        raise ValueError(name)
    kwargs = {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
    return Wrapper(name, tuple(map(_literal, call.args)), kwargs)
