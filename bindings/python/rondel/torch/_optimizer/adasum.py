"""DistributedOptimizer with op=Adasum: each rank steps by itself, and the changes are combined.

It keeps nothing of the engine between steps.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays, _replicas
from rondel._diagnosis import mark_step
from rondel._gradient_options import check_adasum_compression, checked_passes
from rondel._lifecycle import generations
from rondel._process_set import ProcessSet
from rondel._reductions import Adasum, Max
from rondel.torch._compiler import uncompiled
from rondel.torch._compression import compress
from rondel.torch._optimizer import checkpoint
from rondel.torch._optimizer.options import Options
from rondel.torch._optimizer.parameters import parameters_of
from rondel.torch._replicas import replica_of
from rondel.torch._tensors import direct

NAME = "Adasum"
PICKLE_KEY = "rondel_adasum"
CAUSE = (
    "The likely cause is that the ranks started from different weights, changed them by "
    "themselves, or went on after a join without a broadcast. If they are meant to differ, pass "
    "check_replicas=False"
)


def is_shared(process_set: ProcessSet) -> bool:
    return bool(process_set.included()) and process_set.size() != 1


def may_change(parameter: Tensor) -> bool:
    is_trained = parameter.requires_grad or parameter.grad is not None
    return is_trained and not torch.nn.parameter.is_lazy(parameter)


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class Combiner:
    """One optimizer's options and count of updates, and what it does around a local step."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.updates = 0

    @uncompiled
    def begin(self, parameters: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Return the parameters that any rank may change, each with a copy of its values."""
        process_set = self.options.process_set()
        if not is_shared(process_set):
            return []
        own = np.array([self.updates, ~self.updates, *map(may_change, parameters)], np.int64)
        most, inverted_fewest, *flags = _arrays.collectives.allreduce(
            own, name=f"{NAME} parameters", op=Max, process_set=process_set
        ).tolist()
        weights = [x for x, flag in zip(parameters, flags, strict=True) if flag]
        # The counts differ if a rank has missed a step, as after a join.
        if self.options.check_replicas and (_replicas.is_due(most) or most != ~inverted_fewest):
            self._check(weights, process_set, most)
        self.updates = most
        return [(x, x.detach().clone()) for x in weights]

    def _check(self, weights: list[Tensor], process_set: ProcessSet, updates: int) -> None:
        names = {id(x): name for name, x in self.options.named_parameters}
        replicas = [replica_of(names.get(id(x), f"#{i}"), x) for i, x in enumerate(weights)]
        _replicas.compare(replicas, f"{NAME} weights", process_set, updates, CAUSE)

    @uncompiled
    def finish(self, starts: list[tuple[Tensor, Tensor]]) -> None:
        """Replace the local step by the combined one. If that fails, the weights are as before."""
        if starts:
            with torch.no_grad():
                self._combine(starts)
        self.updates += 1
        mark_step(self)

    def _combine(self, starts: list[tuple[Tensor, Tensor]]) -> None:
        weights, changes = [], []
        while starts:  # Each copy is freed as its change is made.
            weight, start = starts.pop()
            weights.append(weight)
            changes.append(as_real((weight - start).contiguous()))
            weight.copy_(start)
        sent, setting, decompress = compress(self.options.compression, changes)
        call: dict[str, Any] = {"op": Adasum, "process_set": self.options.process_set()}
        if sent is changes:
            direct.grouped_allreduce_(changes, name=NAME, compression=setting, **call)
        else:
            changes = decompress(direct.grouped_allreduce(sent, name=NAME, **call))
        for weight, change in zip(weights, changes, strict=True):
            as_real(weight).add_(change)


class AdasumDistributed:
    """A mixin that comes before the optimizer's own class. adasum_class() adds its step()."""

    _plain_class: ClassVar[type]
    _class_options: ClassVar[Options]
    _combiner: Combiner

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Support type(optimizer)(params, ...), whose result combines as the optimizer does."""
        self._combiner = Combiner(self._class_options)
        super().__init__(*args, **kwargs)

    def _step_with(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        parameters = parameters_of(self)
        try:
            starts = self._combiner.begin(parameters)
            loss = step(*args, **kwargs)
            self._combiner.finish(starts)
        except Exception:
            if generations.has_failed():  # The step will be repeated, and must not add to these.
                for parameter in parameters:
                    parameter.grad = None
            raise
        return loss

    def synchronize(self) -> None:
        """Do nothing, since the gradients stay each rank's own."""

    def skip_synchronize(self) -> NoReturn:
        raise NotImplementedError(
            "with op=Adasum, step() always combines the ranks' updates. It reduces no gradients, "
            "so call it without skip_synchronize()"
        )

    def set_backward_passes_per_step(self, passes: int) -> None:
        """Gradients add up until step(), so the number does not matter."""
        checked_passes(passes)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        state = self.__getstate__()  # type: ignore[attr-defined]
        if isinstance(state, dict):  # Some optimizers return their whole __dict__.
            state = {key: x for key, x in state.items() if key not in ("_combiner", "step")}
        options = vars(self._combiner.options.only_for(parameters_of(self)))
        saved = {"version": checkpoint.VERSION, "options": options, "state": state}
        return unpickled_optimizer, (self._plain_class,), {PICKLE_KEY: saved}

    def __setstate__(self, state: Any) -> None:
        if not (isinstance(state, dict) and PICKLE_KEY in state):  # load_state_dict() calls this.
            super().__setstate__(state)  # type: ignore[misc]
            return
        saved = state[PICKLE_KEY]
        checkpoint.check_version(saved["version"])
        self.__class__ = self._plain_class
        self.__setstate__(saved["state"])
        distribute(self, Options(**saved["options"]))


def adasum_class(plain: Any, **attributes: Any) -> type:
    @functools.wraps(plain.step)  # GradScaler reads the signature.
    def step(self: AdasumDistributed, /, *args: Any, **kwargs: Any) -> Any:
        return self._step_with(functools.partial(plain.step, self), *args, **kwargs)

    # Without this, PyTorch would wrap the method again, and run the user's step hooks twice.
    step.hooked = True  # type: ignore[attr-defined]
    attributes |= {"_plain_class": plain, "step": step}
    return type(plain.__name__, (AdasumDistributed, plain), attributes)


def unpickled_optimizer(plain: type) -> Any:
    """Make an optimizer for __setstate__() to fill. Checkpoints name this function and module."""
    return object.__new__(adasum_class(plain))


@functools.cache
def patch_scaler() -> None:
    """Make GradScaler see any rank's overflow, or only some ranks would skip a step."""
    scaler_class = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    unscale = scaler_class._unscale_grads_

    @functools.wraps(unscale)
    def unscale_together(
        scaler: Any, optimizer: Any, inv_scale: Tensor, found_inf: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        by_device = unscale(scaler, optimizer, inv_scale, found_inf, *args, **kwargs)
        if not isinstance(optimizer, AdasumDistributed):
            return by_device
        process_set = optimizer._combiner.options.process_set()
        if not is_shared(process_set):
            return by_device
        own = sum((x.to(found_inf.device) for x in by_device.values()), found_inf)
        found = direct.allreduce(own, name=f"{NAME} overflow", op=Max, process_set=process_set)
        return {found.device: found}

    scaler_class._unscale_grads_ = unscale_together


def distribute(optimizer: Any, options: Options) -> None:
    check_adasum_compression(options.compression)
    if options.max_grad_norm is not None:
        raise ValueError(
            "with op=Adasum the gradients stay each rank's own, so max_grad_norm has no common "
            "norm to use: call clip_grad_norm_() before step()"
        )
    is_plain = not isinstance(optimizer, AdasumDistributed)
    plain = type(optimizer) if is_plain else optimizer._plain_class
    if is_plain and (step := vars(optimizer).get("step")) is not None:  # A scheduler's hides ours.
        proxy: Any = weakref.proxy(optimizer)
        ours = functools.partial(AdasumDistributed._step_with, proxy, step)
        optimizer.step = functools.update_wrapper(ours, step)
    optimizer.__class__ = adasum_class(plain, _class_options=options.only_for([]))
    optimizer._combiner = Combiner(options)
    patch_scaler()
