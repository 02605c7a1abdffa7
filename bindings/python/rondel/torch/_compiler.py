"""Keep torch.compile out of calls that it cannot trace."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """Act as torch.compiler.disable, which would add seconds to every import of this package."""

    # PyTorch sets an attribute on the function, which a bound method does not allow.
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    disable = disable_once if torch.__version__ < "2.5" else torch._disable_dynamo
    return cast(Function, disable(wrapper))


def disable_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Before 2.5, torch._disable_dynamo builds its wrapper for each call, which takes 20 us."""
    disabled: Any = None

    def prepare() -> None:
        nonlocal disabled
        disabled = torch._dynamo.disable(function)
        torch._dynamo.disable(call, recursive=False)

    prepare_untraced = torch._disable_dynamo(prepare)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if disabled is None:
            prepare_untraced()
        return disabled(*args, **kwargs)

    return call
