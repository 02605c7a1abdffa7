"""The gradient of each collective: as Horovod defines it, or else the exact one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import tensorflow as tf

from rondel._reductions import Average, Sum
from rondel.tensorflow._calls.call import Call, Collective, Runner, Tensor
from rondel.tensorflow._calls.queries import Query


@dataclass
class Backward:
    """The backward pass of one call. Each collective has a method of its own name."""

    run: Runner
    query: Callable[[Query, int], Tensor]
    call: Call
    inputs: Sequence[Tensor]
    rows: Tensor | None

    def __call__(self, upstream: Sequence[Tensor]) -> list[Tensor | None]:
        positions = [
            i for i, x in enumerate(self.inputs) if x.dtype.is_floating or x.dtype.is_complex
        ]
        if not positions:
            return [None] * len(self.inputs)
        rule = getattr(self, self.call.collective.name.lower())
        gradients = rule([tf.convert_to_tensor(upstream[i]) for i in positions], positions)
        found = dict(zip(positions, gradients, strict=True))
        return [found.get(i) for i in range(len(self.inputs))]

    def exchange(self, gradients: list[Tensor], **changes: Tensor) -> list[Tensor]:
        name = self.call.name and f"{self.call.name}.gradient"
        return self.run(replace(self.call, name=name, feedback=False, **changes), gradients).tensors

    def average(self, gradients: list[Tensor]) -> list[Tensor]:
        return self.exchange(gradients, collective=Collective.ALLREDUCE, reduction=Average)

    def scaled(self, gradients: list[Tensor], size_power: int) -> list[Tensor]:
        size = tf.cast(self.query(Query.SIZE, self.call.process_set_id), tf.float64)
        scales = tf.convert_to_tensor(self.call.scales, tf.float64)
        factor = tf.reduce_prod(scales) * size**size_power
        return [gradient * tf.cast(factor, gradient.dtype) for gradient in gradients]

    def shaped(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        """Reshape gradients to their inputs' shapes, since a scalar travels as one row."""
        shapes = [tf.shape(self.inputs[i], tf.int64) for i in positions]
        return [tf.reshape(x, shape) for x, shape in zip(gradients, shapes, strict=True)]

    def require_linear(self) -> None:
        if self.call.reduction not in (Sum, Average):
            kind = self.call.collective.name.lower()
            raise NotImplementedError(f"{kind} has no gradient for {self.call.reduction.name}")

    def allreduce(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        return self.exchange(gradients)

    def broadcast(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        is_root = tf.equal(self.query(Query.RANK, 0), self.call.root_rank)
        return [tf.where(is_root, mean, tf.zeros_like(mean)) for mean in self.average(gradients)]

    def allgather(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        rank = self.query(Query.RANK, self.call.process_set_id)
        ends = tf.cumsum(self.rows, axis=1)[:, rank]
        starts = ends - tf.gather(self.rows, rank, axis=1)
        means = zip(positions, self.average(gradients), strict=True)
        return self.shaped([mean[starts[i] : ends[i]] for i, mean in means], positions)

    def alltoall(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        if self.call.splits is None:
            return self.exchange(gradients)
        return self.exchange(gradients, splits=tf.gather(self.rows, positions))

    def reducescatter(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        self.require_linear()
        whole = self.exchange(gradients, collective=Collective.ALLGATHER, scales=(1.0, 1.0))
        return self.scaled(whole, size_power=1 if self.call.reduction == Sum else 0)

    def reduce(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        self.require_linear()
        copies = self.exchange(gradients, collective=Collective.BROADCAST)
        return self.scaled(copies, size_power=0 if self.call.reduction == Sum else -1)

    def gather(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        splits = tf.gather(self.rows, positions)
        return self.shaped(
            self.exchange(gradients, collective=Collective.ALLTOALL, splits=splits), positions
        )

    def scatter(self, gradients: list[Tensor], positions: list[int]) -> list[Tensor]:
        wholes = self.exchange(gradients, collective=Collective.GATHER)
        return [
            tf.concat([whole, tf.zeros_like(self.inputs[i])[tf.shape(whole)[0] :]], 0)
            for i, whole in zip(positions, wholes, strict=True)
        ]
