"""Keep torch.compile out of the methods that torch calls.

torch.compiler.disable would do that too, but it imports the compiler, which takes seconds, and adds
a microsecond to every call.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

frames = torch._C._dynamo.eval_frame


def untraced(function: Function) -> Function:
    """Make a call break the graph, and compile neither the function nor what it calls."""
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    else:
        function = without_frame_hook(function)
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return function


def without_frame_hook(function: Function) -> Function:
    """Before 2.7, skipping a function does not skip those that it calls."""

    def call(*args: Any, **kwargs: Any) -> Any:
        hook = frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            frames.set_eval_frame(hook)

    frames.skip_code(call.__code__)
    return cast(Function, functools.wraps(function)(call))
