"""Keeping torch.compile out of calls that it cannot trace."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """As torch.compiler.disable, which would cost every import of this package seconds."""

    # PyTorch keeps a note on the function, for which a bound method has no room.
    @functools.wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return cast(Function, torch._disable_dynamo(noted))
