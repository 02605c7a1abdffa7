"""The gradient of each collective, as Horovod defines it, and exact for those that it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import tensorflow as tf

from rondel._reductions import Average, Sum
from rondel.tensorflow._calls.call import Call, Collective, Route, Tensor
from rondel.tensorflow._calls.queries import Question


@dataclass
class Backward:
    """The way back through one call."""

    run: Route
    ask: Callable[[Question, int], Tensor]
    call: Call
    inputs: Sequence[Tensor]
    rows: Tensor | None

    def __call__(self, upstream: Sequence[Tensor]) -> list[Tensor | None]:
        places = [i for i, x in enumerate(self.inputs) if x.dtype.is_floating or x.dtype.is_complex]
        if not places:
            return [None] * len(self.inputs)
        rule = getattr(self, self.call.collective.name.lower())
        gradients = rule([tf.convert_to_tensor(upstream[i]) for i in places], places)
        found = dict(zip(places, gradients, strict=True))
        return [found.get(i) for i in range(len(self.inputs))]

    def exchange(self, gradients: list[Tensor], **changes: Tensor) -> list[Tensor]:
        name = self.call.name and f"{self.call.name}.gradient"
        return self.run(replace(self.call, name=name, **changes), gradients).tensors

    def average(self, gradients: list[Tensor]) -> list[Tensor]:
        return self.exchange(gradients, collective=Collective.ALLREDUCE, reduction=Average)

    def scaled(self, gradients: list[Tensor], size_power: int) -> list[Tensor]:
        size = tf.cast(self.ask(Question.SIZE, self.call.process_set_id), tf.float64)
        scales = tf.convert_to_tensor(self.call.scales, tf.float64)
        factor = tf.reduce_prod(scales) * size**size_power
        return [gradient * tf.cast(factor, gradient.dtype) for gradient in gradients]

    def shaped(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        """A scalar travels as one row."""
        shapes = [tf.shape(self.inputs[i], tf.int64) for i in places]
        return [tf.reshape(x, shape) for x, shape in zip(gradients, shapes, strict=True)]

    def require_linear(self) -> None:
        if self.call.reduction not in (Sum, Average):
            kind = self.call.collective.name.lower()
            raise NotImplementedError(f"{kind} has no gradient for {self.call.reduction.name}")

    def allreduce(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        return self.exchange(gradients)

    def broadcast(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        is_root = tf.equal(self.ask(Question.RANK, 0), self.call.root_rank)
        return [tf.where(is_root, mean, tf.zeros_like(mean)) for mean in self.average(gradients)]

    def allgather(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        rank = self.ask(Question.RANK, self.call.process_set_id)
        ends = tf.cumsum(self.rows, axis=1)[:, rank]
        starts = ends - tf.gather(self.rows, rank, axis=1)
        means = zip(places, self.average(gradients), strict=True)
        return self.shaped([mean[starts[i] : ends[i]] for i, mean in means], places)

    def alltoall(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        if self.call.splits is None:
            return self.exchange(gradients)
        return self.exchange(gradients, splits=tf.gather(self.rows, places))

    def reducescatter(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        self.require_linear()
        whole = self.exchange(gradients, collective=Collective.ALLGATHER, scales=(1.0, 1.0))
        return self.scaled(whole, size_power=1 if self.call.reduction == Sum else 0)

    def reduce(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        self.require_linear()
        copies = self.exchange(gradients, collective=Collective.BROADCAST)
        return self.scaled(copies, size_power=0 if self.call.reduction == Sum else -1)

    def gather(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        splits = tf.gather(self.rows, places)
        return self.shaped(
            self.exchange(gradients, collective=Collective.ALLTOALL, splits=splits), places
        )

    def scatter(self, gradients: list[Tensor], places: list[int]) -> list[Tensor]:
        wholes = self.exchange(gradients, collective=Collective.GATHER)
        return [
            tf.concat([whole, tf.zeros_like(self.inputs[i])[tf.shape(whole)[0] :]], 0)
            for i, whole in zip(places, wholes, strict=True)
        ]
