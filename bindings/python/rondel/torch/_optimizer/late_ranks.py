"""A round that some ranks join only in step(), having made no backward pass.

By then the others have the reduced gradients, and go on to clip them or to skip the step. The late
ranks are past that code, so one of the others tells them what it has stepped with.
"""

import pickle

import numpy as np
from torch import Tensor

from rondel import _arrays
from rondel._core import Handle
from rondel.torch._optimizer.exchange import Settings, deliver


class Outcome:
    """An allgather, to which only the leader adds bytes, and only if it steps."""

    def __init__(
        self, settings: Settings, parameters: list[Tensor], leads: bool, follows: bool
    ) -> None:
        self.settings = settings
        self.parameters = parameters
        self.follows = follows
        self.steps = True
        self.handle = None if leads else self._start(b"")

    def before_update(self) -> bool:
        """Gives whether to update at all."""
        if self.handle is None:
            gradients = (x.grad for x in self.parameters)
            copies = [None if x is None else x.detach().to("cpu", copy=True) for x in gradients]
            self.handle = self._start(pickle.dumps(copies, pickle.HIGHEST_PROTOCOL))
        elif self.follows:
            self.follows = False
            self.steps = self._take(self.handle.wait().data)
        return self.steps

    def close(self) -> None:
        """The round's gradients have been cleared or added to."""
        self.handle = self.handle or self._start(b"")
        self.follows, self.steps = False, True

    def _start(self, body: bytes) -> Handle[np.ndarray]:
        name = f"{self.settings.name} outcome"
        return _arrays.collectives.allgather_async(body, name, self.settings.process_set)

    def _take(self, body: memoryview) -> bool:
        if not body.nbytes:
            return False
        for parameter, gradient in zip(self.parameters, pickle.loads(body), strict=True):
            if gradient is None:
                parameter.grad = None
            else:
                deliver(parameter, gradient.to(parameter.device))
        return True
