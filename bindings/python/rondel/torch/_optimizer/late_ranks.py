"""Keep a late rank, which made no backward pass and reduces only in step(), like the others.

The others get the reduced gradients earlier, and may go on to clip them or to skip the step. A late
rank is past that code, so one of the others sends it the gradients that it has stepped with.
"""

import pickle

import numpy as np
from torch import Tensor

from rondel import _arrays
from rondel._core import Handle
from rondel.torch._optimizer.buckets import set_gradient
from rondel.torch._optimizer.settings import Settings


class FinalGradients:
    """An allgather to which only the sender adds its gradients, and only if it steps."""

    def __init__(
        self, settings: Settings, parameters: list[Tensor], sends: bool, is_late: bool
    ) -> None:
        self.settings = settings
        self.parameters = parameters
        self.is_late = is_late
        self.steps = True
        self.handle = None if sends else self._start(b"")

    def before_update(self) -> bool:
        """Send or take the final gradients, and return whether to update at all."""
        if self.handle is None:
            gradients = (x.grad for x in self.parameters)
            copies = [None if x is None else x.detach().to("cpu", copy=True) for x in gradients]
            self.handle = self._start(pickle.dumps(copies, pickle.HIGHEST_PROTOCOL))
        elif self.is_late:
            self.is_late = False
            self.steps = self._take(self.handle.wait().data)
        return self.steps

    def close(self) -> None:
        """Tell the late ranks that there was no step. The gradients were cleared or added to."""
        self.handle = self.handle or self._start(b"")
        self.is_late, self.steps = False, True

    def _start(self, body: bytes) -> Handle[np.ndarray]:
        name = f"{self.settings.name} final gradients"
        return _arrays.collectives.allgather_async(body, name, self.settings.process_set)

    def _take(self, body: memoryview) -> bool:
        if not body.nbytes:
            return False
        for parameter, gradient in zip(self.parameters, pickle.loads(body), strict=True):
            if gradient is None:
                parameter.grad = None
            else:
                set_gradient(parameter, gradient.to(parameter.device))
        return True
