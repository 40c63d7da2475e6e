"""Keeping `torch.compile` out of a buffer's calls, which become graph breaks."""

from __future__ import annotations

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo import eval_frame

T = TypeVar("T", bound=type)

_SKIP = eval_frame._FrameAction.SKIP


def outside_compile(cls: T) -> T:
    """`torch.compiler.disable` for Relive's public methods and properties of `cls`.

    This marks their code, where that would wrap each call and import the whole compiler.
    """
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if name.startswith("_") and not name.startswith("__"):
                continue
            for function in (member.fget, member.fset) if type(member) is property else (member,):
                if type(function) is FunctionType and function.__module__.startswith("relive."):
                    vars(function)["_torchdynamo_disable"] = True  # not traced from its caller
                    strategy = eval_frame._FrameExecStrategy(_SKIP, _SKIP)  # nor it, nor its calls
                    eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return cls
