"""The state of a PyTorch training process."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondel._objects import broadcast_object
from rondel._placement import rank
from rondel.elastic import ObjectState
from rondel.elastic._state import check_names, naming_failure
from rondel.torch._optimizer import Distributed, checkpoint
from rondel.torch.elastic._handlers import StateHandler, gives_copies, handler_for
from rondel.torch.elastic._sampler import ElasticSampler
from rondel.torch.elastic._trees import (
    broadcast_tree,
    copy_to_gpus,
    copy_to_host,
    gpu_paths,
    is_dense,
)

# A buffer up to this size, such as a batch norm's statistics, is part of its rank's own state.
OWN_BUFFER_BYTES = 64 << 10


def bytes_of(tensor: Tensor) -> Tensor:
    return tensor.detach().view(-1).view(torch.uint8)


class TorchState(ObjectState):
    """Each argument becomes an attribute.

    One that has a handler, or state_dict() and load_state_dict(), is restored and synced in place.
    """

    def __init__(self, model: Any = None, optimizer: Any = None, **kwargs: Any) -> None:
        self._handlers: dict[str, StateHandler] = {}
        values = {}
        for name, value in {"model": model, "optimizer": optimizer, **kwargs}.items():
            self._check_name(name)
            if handler := handler_for(value):
                self._handlers[name] = handler
                vars(self)[name] = value
            else:
                values[name] = value
        super().__init__(**values)

    def __setattr__(self, name: str, value: Any) -> None:
        """An object that is restored in place is saved when it is assigned."""
        own = vars(self)
        is_tracked = name in own.get("_handlers", ()) or name in own.get("_names", ())
        if is_tracked and name in own and own[name] is not value:
            self._replace(name, value)
        super().__setattr__(name, value)

    def use_folder(self, path: str | os.PathLike[str], every: int = 1, keep: int = 2) -> None:
        for name, handler in self._handlers.items():
            if not gives_copies(handler):
                raise TypeError(
                    f"a folder would lack {name}, which {type(handler).__name__} saves by itself: "
                    "give its class state_dict() and load_state_dict() in place of that handler"
                )
        super().use_folder(path, every, keep)

    def _replace(self, name: str, value: Any) -> None:
        old, new = self._handlers.get(name), handler_for(value)
        if old and type(old) is type(new) and not gives_copies(old):
            old.set_value(value)
            return
        if not (old or new):
            return
        last = self._last
        if new is None:
            last["values"][name] = copy_to_host(value)
            last["handlers"].pop(name, None)
            del self._handlers[name]
            self._names.append(name)
            return
        if not gives_copies(new):
            new.save()
        last["handlers"][name] = new.snapshot(None) if gives_copies(new) else None
        self._handlers[name] = new
        if not old:
            del last["values"][name]
            self._names.remove(name)

    def _in_order(self) -> list[tuple[str, StateHandler]]:
        """Models come first: loading one clears its gradients, and may create its parameters."""
        pairs = self._handlers.items()
        return sorted(pairs, key=lambda x: (not isinstance(x[1].value, torch.nn.Module), x[0]))

    def _objects(self, kind: type) -> Iterator[Any]:
        return (x.value for _, x in self._in_order() if isinstance(x.value, kind))

    # ---- What all ranks share ----

    def _snapshot(self, spare: dict[str, Any]) -> dict[str, Any]:
        values, spares = self._values(), spare.get("handlers", {})
        snapshot: dict[str, Any] = {"values": {}, "on_gpu": gpu_paths(values), "handlers": {}}
        for name, value in values.items():
            with naming_failure(name):
                snapshot["values"][name] = copy_to_host(value, spare.get("values", {}).get(name))
        for name, handler in self._handlers.items():
            with naming_failure(name):
                copy = handler.snapshot(spares.get(name)) if gives_copies(handler) else None
            snapshot["handlers"][name] = copy
        for handler in self._handlers.values():  # These come last, since they cannot be undone.
            if not gives_copies(handler):
                handler.save()
        return snapshot

    def _load(self, snapshot: dict[str, Any]) -> None:
        check_names(snapshot.get("handlers", ()), self._handlers, "state")
        self._set_values(copy_to_gpus(snapshot["values"], snapshot.get("on_gpu", set())))
        for name, handler in self._in_order():
            if gives_copies(handler):
                handler.load(snapshot["handlers"][name])
            else:
                handler.restore()

    def _broadcast(self, root: int) -> None:
        values = self._values()
        names, on_gpu = broadcast_object((list(self._handlers), gpu_paths(values)), root)
        if unmatched := set(names) ^ set(self._handlers):
            raise ValueError(
                f"only one of ranks {root} and {rank()} has an object as its state's "
                f"{min(unmatched)}: a newcomer must have made it before it calls run()"
            )
        values = broadcast_tree(values, root, "elastic values")
        if rank() != root:
            self._set_values(copy_to_gpus(values, on_gpu))
        for _, handler in self._in_order():
            handler.sync()

    # ---- What each rank has of its own ----

    def _own_buffers(self) -> list[Tensor]:
        buffers = (x for model in self._objects(torch.nn.Module) for x in model.buffers())
        dense = (x for x in buffers if is_dense(x) and x.is_contiguous())
        return [x for x in dense if 0 < x.nbytes <= OWN_BUFFER_BYTES]

    def _gpus(self) -> list[int]:
        """The script need not have made the model's GPU the current one."""
        if not torch.cuda.is_initialized():
            return []
        firsts = (next(model.parameters(), None) for model in self._objects(torch.nn.Module))
        used = {x.get_device() for x in firsts if x is not None and x.is_cuda}
        return sorted(used) or [torch.cuda.current_device()]

    def _own_state(self) -> dict[str, Any]:
        """These are bytes, since tensors take far longer to pickle."""
        generators = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, self._gpus())]
        return super()._own_state() | {
            "generators": [x.numpy().tobytes() for x in generators],
            "buffers": [bytes_of(x).cpu().numpy().tobytes() for x in self._own_buffers()],
        }

    def _load_own_state(self, own: dict[str, Any]) -> None:
        def tensor_of(data: bytes) -> Tensor:
            return torch.from_numpy(np.frombuffer(data, np.uint8).copy())

        super()._load_own_state(own)
        on_host, *on_gpus = map(tensor_of, own["generators"])
        torch.set_rng_state(on_host)
        for state, gpu in zip(on_gpus, self._gpus(), strict=False):
            torch.cuda.set_rng_state(state, gpu)
        buffers = self._own_buffers()
        if [x.nbytes for x in buffers] == list(map(len, own["buffers"])):
            for buffer, data in zip(buffers, own["buffers"], strict=True):
                bytes_of(buffer).copy_(tensor_of(data))

    # ---- Around commits ----

    def _before_commit(self) -> None:
        for optimizer in self._objects(Distributed):
            checkpoint.share_accumulated(optimizer._reducer)

    def _wait_for_devices(self) -> None:
        for gpu in self._gpus():
            torch.cuda.synchronize(gpu)

    def _after_run(self) -> None:
        for sampler in self._objects(ElasticSampler):
            sampler._is_under_way = sampler._is_resumed = False
