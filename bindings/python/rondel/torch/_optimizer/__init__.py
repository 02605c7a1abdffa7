"""PyTorch's DistributedOptimizer: the methods that it adds to the user's optimizer."""

import functools
import inspect
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from rondel._diagnosis import mark_step
from rondel._gradient_options import checked_groups, checked_passes, predivide_scales
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Adasum, Average, Compressor, choose_op
from rondel._set_registry import intended_ranks
from rondel.torch._collectives import allreduce
from rondel.torch._compiler import uncompiled
from rondel.torch._compression import Compression
from rondel.torch._optimizer import adasum, checkpoint, clipping, restart
from rondel.torch._optimizer.options import Options
from rondel.torch._optimizer.parameters import parameters_of
from rondel.torch._optimizer.patches import patch_torch
from rondel.torch._optimizer.reducer import GradientReducer

PICKLE_KEY = "rondel"


class Distributed:
    """A mixin that comes before the optimizer's own class."""

    _plain_class: ClassVar[type]
    _class_options: ClassVar[Options]
    _reducer: GradientReducer
    _skips_synchronize = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Support type(optimizer)(params, ...), whose result reduces as the optimizer does."""
        self._reducer = GradientReducer(self, self._class_options)
        super().__init__(*args, **kwargs)
        self._reducer.refresh()

    def step(self, *args: Any, **kwargs: Any) -> Any:
        return self._step_with(super().step, *args, **kwargs)  # type: ignore[misc]

    # Without this, PyTorch would wrap the method again, and run the user's step hooks twice.
    step.hooked = True  # type: ignore[attr-defined]

    def _step_with(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):
            args = (functools.partial(self._evaluate, args[0]), *args[1:])
        elif kwargs.get("closure") is not None:
            kwargs["closure"] = functools.partial(self._evaluate, kwargs["closure"])
        elif not self._before_update():
            return None
        elif self._reducer.options.max_grad_norm is not None:
            step = functools.partial(clipping.step_clipped, self, step)
        loss = step(*args, **kwargs)
        self._finish_step()
        return loss

    @uncompiled
    def _before_update(self) -> bool:
        return self._reducer.before_update(reduces=not self._skips_synchronize)

    @uncompiled
    def _finish_step(self) -> None:
        self._reducer.after_update()
        mark_step(self._reducer)

    def _evaluate(self, closure: Callable[[], Any]) -> Any:
        loss = closure()
        self._before_update()
        if self._reducer.options.max_grad_norm is not None:
            clipping.clip_in_place(self)
        settings = self._reducer.settings
        if not (isinstance(self, torch.optim.LBFGS) and settings.process_set.included()):
            return loss
        # LBFGS decides by the loss how to go on, and all ranks must decide alike.
        own = torch.as_tensor(loss).detach()
        name = f"{settings.name} loss"
        return allreduce(own, name=name, op=settings.op, process_set=settings.process_set)

    @uncompiled
    def zero_grad(self, *args: Any, **kwargs: Any) -> Any:
        self._reducer.before_clearing()
        return super().zero_grad(*args, **kwargs)  # type: ignore[misc]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)  # type: ignore[misc]
        self._reducer.refresh()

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
        self._reducer.set_passes_per_step(checked_passes(passes))

    # ---- Saving and copying ----

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        state: dict[str, Any] = super().state_dict(*args, **kwargs)  # type: ignore[misc]
        if gradients := checkpoint.saved_gradients(self._reducer):
            state[checkpoint.KEY] = gradients
        return state

    def load_state_dict(self, state_dict: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        own = {key: x for key, x in state_dict.items() if key != checkpoint.KEY}
        result = super().load_state_dict(own, *args, **kwargs)  # type: ignore[misc]
        self._reducer.refresh()
        self._reducer.weight_check.is_requested = True
        if self._reducer.has_started:  # Training goes on as it would in a new job.
            self._reducer.exchange.clear_residuals()
        if checkpoint.KEY in state_dict:
            checkpoint.restore_gradients(self._reducer, state_dict[checkpoint.KEY])
        return result

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        state, reducer = self.__getstate__(), self._reducer  # type: ignore[attr-defined]
        if isinstance(state, dict):  # Some optimizers return their whole __dict__.
            state = {key: x for key, x in state.items() if key not in ("_reducer", "step")}
        options = replace(reducer.options, passes=reducer.entry.passes_per_step)
        saved = {
            "version": checkpoint.VERSION,
            "options": vars(options.only_for(parameters_of(self))),
            "gradients": checkpoint.saved_gradients(reducer),
            "state": state,
        }
        return unpickled_optimizer, (self._plain_class,), {PICKLE_KEY: saved}

    def __copy__(self) -> "Distributed":
        """Make a shallow copy, which shares the parameters and must not touch their gradients."""
        copy: Distributed = unpickled_optimizer(self._plain_class)
        saved = self.__reduce_ex__(None)[2][PICKLE_KEY]
        copy.__setstate__({PICKLE_KEY: saved | {"gradients": None}})
        copy._reducer.is_alias = True
        return copy

    def __setstate__(self, state: Any) -> None:
        if not (isinstance(state, dict) and PICKLE_KEY in state):  # load_state_dict() calls this.
            super().__setstate__(state)  # type: ignore[misc]
            return
        saved = state[PICKLE_KEY]
        checkpoint.check_version(saved["version"])
        self.__class__ = self._plain_class
        self.__setstate__(saved["state"])
        distribute(self, Options(**saved["options"]))
        if saved["gradients"]:
            checkpoint.restore_gradients(self._reducer, saved["gradients"])


class TakesScaler(Distributed):
    """GradScaler passes itself only if the signature of step() names this parameter."""

    def step(self, *args: Any, grad_scaler: Any = None, **kwargs: Any) -> Any:
        scaler = {} if grad_scaler is None else {"grad_scaler": grad_scaler}
        return super().step(*args, **scaler, **kwargs)

    step.hooked = True  # type: ignore[attr-defined]


def distributed_class(plain: Any, **attributes: Any) -> type:
    mixin = (
        TakesScaler if "grad_scaler" in inspect.signature(plain.step).parameters else Distributed
    )
    return type(plain.__name__, (mixin, plain), {"_plain_class": plain, **attributes})


def unpickled_optimizer(plain: type) -> Any:
    """Make an optimizer for __setstate__() to fill. Checkpoints name this function and module."""
    return object.__new__(distributed_class(plain))


def checked_names(
    named: Iterable[tuple[str, Tensor]], parameters: list[Tensor]
) -> list[tuple[str, Tensor]]:
    pairs = list(named)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError("named_parameters must be pairs, as model.named_parameters() gives")
    counts = Counter(name for name, _ in pairs)
    if repeated := [str(name) for name, count in counts.items() if count > 1]:
        raise ValueError(f"named_parameters repeats these names: {', '.join(repeated)}")
    ids = {id(parameter) for _, parameter in pairs}
    if missing := [tuple(x.size()) for x in parameters if id(x) not in ids]:
        raise ValueError(f"named_parameters lacks the optimizer's parameters of shapes {missing}")
    return pairs


def keep_own_step(optimizer: Any) -> None:
    """Wrap the step() that an earlier scheduler has put on the instance, which hides ours."""
    if (step := vars(optimizer).get("step")) is not None:
        proxy: Any = weakref.proxy(optimizer)
        ours = functools.partial(Distributed._step_with, proxy, step)
        optimizer.step = functools.update_wrapper(ours, step)


def distribute(optimizer: Any, options: Options) -> None:
    """Give an optimizer a new reducer, which has yet to start."""
    plain = optimizer._plain_class if isinstance(optimizer, Distributed) else type(optimizer)
    if plain is type(optimizer):
        keep_own_step(optimizer)
    optimizer.__class__ = distributed_class(plain, _class_options=options.only_for([]))
    optimizer._reducer = GradientReducer(optimizer, options)
    optimizer._reducer.refresh()
    patch_torch()
    restart.watch_engines()


def wrap(
    optimizer: Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None,
    compression: Compressor,
    backward_passes_per_step: int,
    op: int,
    gradient_predivide_factor: float,
    num_groups: int,
    groups: int | list[list[Tensor]] | None,
    sparse_as_dense: bool,
    process_set: ProcessSet,
    check_replicas: bool,
    max_grad_norm: float | None,
) -> Any:
    """Act as DistributedOptimizer(), but also give a distributed optimizer new arguments."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected a torch.optim.Optimizer, not a {type(optimizer).__name__}")
    if process_set.included() is None:
        raise ValueError(f"{process_set} has not been added: see add_process_set()")
    parameters, op = parameters_of(optimizer), choose_op(None, op)
    options = Options(
        [] if named_parameters is None else checked_names(named_parameters, parameters),
        compression,
        checked_passes(backward_passes_per_step),
        int(op),
        predivide_scales(gradient_predivide_factor, op),
        checked_groups(num_groups, groups, stacklevel=4),
        sparse_as_dense,
        intended_ranks(process_set),
        check_replicas,
        clipping.checked_limit(max_grad_norm),
    )
    if isinstance(optimizer, Distributed if op == Adasum else adasum.AdasumDistributed):
        raise ValueError("a DistributedOptimizer cannot change to or from Adasum: make a new one")
    if op == Adasum:
        adasum.distribute(optimizer, options)
        return optimizer
    distribute(optimizer, options)
    optimizer._reducer.start()
    return optimizer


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
    *,
    check_replicas: bool = True,
    max_grad_norm: float | None = None,
) -> Any:
    """Make the optimizer reduce its gradients during backward(), and give it back.

    When backward() returns, all ranks have the same gradients, ready to be clipped or unscaled.
    With `check_replicas`, some steps raise RondelError if the ranks' weights have come to differ.
    With `max_grad_norm`, step() clips the gradients to that norm, and sets `grad_norm`.
    With `op=Adasum`, gradients stay each rank's own, and step() combines the weights' changes.
    """
    if isinstance(optimizer, Distributed | adasum.AdasumDistributed):
        raise ValueError("the optimizer is a DistributedOptimizer already")
    return wrap(
        optimizer, named_parameters, compression, backward_passes_per_step, op,
        gradient_predivide_factor, num_groups, groups, sparse_as_dense, process_set, check_replicas,
        max_grad_norm,
    )  # fmt: skip
