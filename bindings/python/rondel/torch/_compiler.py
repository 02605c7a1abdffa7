"""Keep torch.compile out of calls that it cannot trace.

torch.compiler.disable would do that too, but it imports the compiler, which takes seconds, and adds
a microsecond to every call.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

frames = torch._C._dynamo.eval_frame
# Before 2.7, skipping a function does not skip those that it calls.
SKIPS_CALLEES = hasattr(frames, "set_code_exec_strategy")


def uncompiled(function: Function) -> Function:
    """Make a call break the graph, and compile neither the function nor what it calls."""
    # The code of a decorator's wrapper serves other functions too, so it must not be skipped.
    if not SKIPS_CALLEES or hasattr(function, "__wrapped__"):
        function = without_frame_hook(function)
    if SKIPS_CALLEES:
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(function.__code__)
    vars(function)["_torchdynamo_disable"] = True  # A bound method refuses setattr().
    return function


def without_frame_hook(function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        hook = frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            frames.set_eval_frame(hook)

    return cast(Function, call)
