"""Handlers, which save, restore and sync one object of a TorchState in place."""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from rondel._newcomers import root_for
from rondel._objects import allgather_object, broadcast_object
from rondel._placement import rank
from rondel.elastic._state import check_names
from rondel.torch._broadcast import broadcast_parameters, is_overwritten
from rondel.torch._optimizer import checkpoint
from rondel.torch._optimizer.bucket_plan import hash_of
from rondel.torch.elastic._sampler import ElasticSampler
from rondel.torch.elastic._trees import broadcast_tree, copy_to_gpus, copy_to_host, gpu_paths

GradScaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)


class StateHandler:
    """A subclass supplies save(), restore() and sync(), which broadcasts from rank 0."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def save(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define save()")

    def restore(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define restore()")

    def sync(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define sync()")

    def set_value(self, value: Any) -> None:
        self.value = value
        self.save()


class StateDictHandler(StateHandler):
    """It can hand its copies to the TorchState, which replaces those of all handlers at once."""

    _saved: dict[str, Any]

    def save(self) -> None:
        self._saved = self.snapshot(None)

    def restore(self) -> None:
        self.load(self._saved)

    def sync(self) -> None:
        root = root_for(0)
        received = broadcast_tree(self.capture() if rank() == root else None, root, "elastic state")
        if rank() != root:
            self.load(received)

    def snapshot(self, spare: dict[str, Any] | None) -> dict[str, Any]:
        copy: dict[str, Any] = copy_to_host(self.capture(), spare)
        return copy

    def capture(self) -> dict[str, Any]:
        """Describe the value. The result may share its memory."""
        state = self.value.state_dict()
        return {"state": state, "on_gpu": gpu_paths(state)}

    def load(self, saved: dict[str, Any]) -> None:
        """Take what capture() has described, and share no memory with it."""
        self.value.load_state_dict(copy_to_gpus(saved["state"], saved["on_gpu"]))


def check_shape(name: str, saved: Tensor, own: Tensor) -> None:
    if not (is_lazy(own) or is_lazy(saved)) and saved.shape != own.shape:
        shapes = f"{list(saved.shape)}, but in this script {list(own.shape)}"
        raise ValueError(f"its {name} has the shape {shapes}")


class ModelStateHandler(StateDictHandler):
    def capture(self) -> dict[str, Any]:
        return {"state": self.value.state_dict(), "training": self._modes()}

    def load(self, saved: dict[str, Any]) -> None:
        own, state = self.value.state_dict(), saved["state"]
        check_names(state, own, "model")
        for name, parameter in self.value.named_parameters():
            if name in state:
                check_shape(name, state[name], parameter)
        # Loading copies the weights, but a module may keep its extra state as it gets it.
        copies = state.copy()
        copies.update(copy_to_host({k: x for k, x in state.items() if not is_overwritten(k, x)}))
        if hasattr(state, "_metadata"):
            copies._metadata = state._metadata
        self.value.load_state_dict(copies)
        self._set_modes(saved["training"])
        self.value.zero_grad(set_to_none=True)

    def sync(self) -> None:
        """Broadcast in place, unless shapes differ, as those of a newcomer's lazy modules do."""
        entries = self.value.state_dict()
        shapes = {k: None if is_lazy(x) else getattr(x, "shape", ()) for k, x in entries.items()}
        answers = allgather_object((hash_of(shapes), self._modes()), "elastic model")
        if None in shapes.values() or len({digest for digest, _ in answers}) > 1:
            super().sync()
        else:
            broadcast_parameters(self.value, 0)
            self._set_modes(answers[root_for(0)][1])

    def _modes(self) -> list[bool]:
        """A fault may come in the middle of an evaluation."""
        return [module.training for module in self.value.modules()]

    def _set_modes(self, modes: list[bool]) -> None:
        for module, is_training in zip(self.value.modules(), modes, strict=False):
            module.training = is_training


class OptimizerStateHandler(StateDictHandler):
    def capture(self) -> dict[str, Any]:
        return {"state": self.value.state_dict(), "class": type(self.value).__name__}

    def load(self, saved: dict[str, Any]) -> None:
        if saved["class"] != (own := type(self.value).__name__):
            raise ValueError(f"its optimizer is {saved['class']}, but this script's is {own}")
        checkpoint.forget_gradients(self.value)
        # Loading moves each tensor to its parameter's device, but keeps one that is there.
        self.value.load_state_dict(copy_to_host(saved["state"]))

    def sync(self) -> None:
        if rank() == root_for(0) and checkpoint.KEY not in self.value.state_dict():
            checkpoint.forget_gradients(self.value)  # The other ranks do so as they load.
        super().sync()


class SamplerStateHandler(StateDictHandler):
    def capture(self) -> dict[str, Any]:
        sampler = self.value
        return {"state": sampler.state_dict(), "is_under_way": sampler._is_under_way}

    def load(self, saved: dict[str, Any]) -> None:
        self.value.load_state_dict(copy_to_host(saved["state"]))
        self.value._is_under_way = self.value._is_resumed = saved["is_under_way"]

    def sync(self) -> None:
        self.load(broadcast_object(self.capture(), 0, "elastic sampler"))


class ScalerStateHandler(StateDictHandler):
    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        # A fault may have come between unscale_() and update().
        getattr(self.value, "_per_optimizer_states", {}).clear()


class ParameterStateHandler(StateDictHandler):
    """An optimizer refers to a parameter, so that must remain the same object."""

    def capture(self) -> dict[str, Any]:
        return {"state": self.value.detach()}

    def load(self, saved: dict[str, Any]) -> None:
        check_shape("parameter", saved["state"], self.value)
        self.value.detach().copy_(saved["state"])


Registry = list[tuple[type, Callable[[Any], StateHandler]]]


class Handlers:
    registry: Registry = [  # noqa: RUF012
        (torch.nn.Module, ModelStateHandler),
        (torch.optim.Optimizer, OptimizerStateHandler),
        (ElasticSampler, SamplerStateHandler),
        (GradScaler, ScalerStateHandler),
        (torch.nn.Parameter, ParameterStateHandler),
    ]


def get_handler_registry() -> Registry:
    """Return the pairs of a class and its handler. The first that fits a value is used."""
    return Handlers.registry


def set_handler_registry(registry: Registry) -> None:
    Handlers.registry = registry


def handler_for(value: object) -> StateHandler | None:
    for kind, make in Handlers.registry:
        if isinstance(value, kind):
            return make(value)
    has_state = all(hasattr(type(value), name) for name in ("state_dict", "load_state_dict"))
    return StateDictHandler(value) if has_state else None


def gives_copies(handler: StateHandler) -> TypeGuard[StateDictHandler]:
    """A user's handler, or a subclass with its own save() or restore(), keeps its copy itself."""
    kind = type(handler)
    return (kind.save, kind.restore) == (StateDictHandler.save, StateDictHandler.restore)
