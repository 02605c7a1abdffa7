"""DistributedOptimizer."""

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.optim import Optimizer

from rondel._compressors import Compressor
from rondel._gradient_options import checked_groups, checked_passes, predivide_scales
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Average, choose_op
from rondel._timeline import mark_step
from rondel.torch._collectives import allreduce
from rondel.torch._compiler import uncompiled
from rondel.torch._compression import Compression
from rondel.torch._exchange import Settings
from rondel.torch._gradients import GradientReducer
from rondel.torch._roster import Seat


class Distributed:
    """Goes in front of the optimizer's own class."""

    _reducer: GradientReducer
    _skips_synchronize = False

    def step(self, *args: Any, **kwargs: Any) -> Any:
        return self._step_with(super().step, *args, **kwargs)  # type: ignore[misc]

    # Or PyTorch would wrap this too, and run the user's step hooks twice.
    step.hooked = True  # type: ignore[attr-defined]

    def _step_with(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):
            args = (functools.partial(self._evaluate, args[0]), *args[1:])
        elif kwargs.get("closure") is not None:
            kwargs["closure"] = functools.partial(self._evaluate, kwargs["closure"])
        elif not self._settle():
            return None
        loss = step(*args, **kwargs)
        self._mark_step()
        return loss

    @uncompiled
    def _settle(self) -> bool:
        return self._reducer.before_update(reduces=not self._skips_synchronize)

    @uncompiled
    def _mark_step(self) -> None:
        mark_step(self._reducer)

    def _evaluate(self, closure: Callable[[], Any]) -> Any:
        loss = closure()
        self._settle()
        settings = self._reducer.settings
        if not (isinstance(self, torch.optim.LBFGS) and settings.process_set.included()):
            return loss
        # It decides by the loss how to go on, and all ranks must decide alike.
        own = torch.as_tensor(loss).detach()
        name = f"{settings.name} loss"
        return allreduce(own, name=name, op=settings.op, process_set=settings.process_set)

    @uncompiled
    def zero_grad(self, *args: Any, **kwargs: Any) -> Any:
        self._reducer.before_clearing()
        return super().zero_grad(*args, **kwargs)  # type: ignore[misc]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)  # type: ignore[misc]
        self._reducer.add(param_group["params"])

    @uncompiled
    def synchronize(self) -> None:
        """Reduce the gradients now, unless backward() has done so."""
        self._reducer.synchronize()

    @contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Inside this, step() takes the gradients as they are."""
        before, self._skips_synchronize = self._skips_synchronize, True
        try:
            yield
        finally:
            self._skips_synchronize = before

    def set_backward_passes_per_step(self, passes: int) -> None:
        self._reducer.seat.passes_per_round = checked_passes(passes)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a copy of a DistributedOptimizer would not reduce: save its state_dict()")


@functools.cache
def distributed_class(base: type) -> type:
    return type(base.__name__, (Distributed, base), {})


def names_of(named: Iterable[tuple[str, Tensor]], parameters: list[Tensor]) -> dict[int, str]:
    """By each parameter's id."""
    pairs = list(named)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError("named_parameters must be pairs, as model.named_parameters() gives")
    counts = Counter(name for name, _ in pairs)
    if repeated := [str(name) for name, count in counts.items() if count > 1]:
        raise ValueError(f"named_parameters repeats these names: {', '.join(repeated)}")
    names = {id(parameter): name for name, parameter in pairs}
    if missing := [tuple(x.shape) for x in parameters if id(x) not in names]:
        raise ValueError(f"named_parameters lacks the optimizer's parameters of shapes {missing}")
    return names


def keep_own_step(optimizer: Any) -> None:
    """A scheduler that was made earlier has put a step() on the instance, which hides ours."""
    if (step := vars(optimizer).get("step")) is not None:
        proxy: Any = weakref.proxy(optimizer)
        ours = functools.partial(Distributed._step_with, proxy, step)
        optimizer.step = functools.update_wrapper(ours, step)


def after_reduction(method: Callable[..., Any], ends_step: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapped(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not (isinstance(optimizer, Distributed) and scaler.is_enabled()):
            return method(scaler, optimizer, *args, **kwargs)
        if not (optimizer._reducer.synchronized or optimizer._skips_synchronize):
            optimizer.synchronize()
        result = method(scaler, optimizer, *args, **kwargs)
        if ends_step:  # also one that it has skipped
            optimizer._reducer.synchronized = False
        return result

    return wrapped


@functools.cache
def prepare_scalers() -> None:
    """GradScaler must judge reduced gradients, or only some ranks skip a step. It has no hook."""
    scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    scaler.unscale_ = after_reduction(scaler.unscale_, ends_step=False)
    scaler.step = after_reduction(scaler.step, ends_step=True)


def DistributedOptimizer(
    optimizer: Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Compressor = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: int | list[list[Tensor]] | None = None,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Make the optimizer reduce its gradients during backward(), and give it back.

    When backward() returns, all ranks have the same gradients, ready to be clipped or unscaled.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected a torch.optim.Optimizer, not a {type(optimizer).__name__}")
    if isinstance(optimizer, Distributed):
        raise ValueError("the optimizer is a DistributedOptimizer already")
    if process_set.included() is None:
        raise ValueError(f"{process_set} has not been added: see add_process_set()")
    parameters = [x for group in optimizer.param_groups for x in group["params"]]
    names = {} if named_parameters is None else names_of(named_parameters, parameters)
    op = choose_op(None, op)
    scales = predivide_scales(gradient_predivide_factor, op)
    grouping = checked_groups(num_groups, groups, stacklevel=3)
    passes = checked_passes(backward_passes_per_step)

    seat = Seat(process_set, passes)
    settings = Settings(seat.name, compression, op, scales, sparse_as_dense, process_set)
    optimizer._reducer = GradientReducer(seat, settings, names, grouping)
    optimizer._reducer.add(parameters)
    optimizer.__class__ = distributed_class(type(optimizer))  # type: ignore[arg-type]
    keep_own_step(optimizer)
    prepare_scalers()
    return optimizer
