"""Ops that read ranks and sizes when a graph runs, so that a saved graph suits any job."""

from enum import IntEnum

import tensorflow as tf

from rondel._arrays import Array
from rondel._lifecycle.generations import is_elastic
from rondel.tensorflow._calls.assertions import assertion
from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._calls.library import ops, xla_problem
from rondel.tensorflow._calls.retracing import assumed
from rondel.tensorflow._calls.tracing import in_xla, run_independently, unconverted

__all__ = ["local_rank_op", "local_size_op", "process_set_included_op", "rank_op", "size_op"]


class Query(IntEnum):
    """The numbers are those of bindings/tensorflow/kernel.c."""

    SIZE = 0
    RANK = 1
    LOCAL_SIZE = 2
    LOCAL_RANK = 3
    INCLUDED = 4


def query_now(question: Query, process_set_id: int) -> int:
    with tf.__internal__.eager_context.eager_mode():
        return int(ops.rondel_query(question=question, process_set_id=process_set_id))


def fixed_answer(question: Query, process_set_id: int) -> int:
    """Return a number that is to be compiled into a function."""
    return assumed(query_now, question, process_set_id)


@assertion
def still_answers(details: tuple[int, int], values: Array) -> str | None:
    question, process_set_id = Query(details[0]), details[1]
    if (now := query_now(question, process_set_id)) == values[0]:
        return None
    return (
        f"XLA has compiled this function with {int(values[0])} for {question.name.lower()}, "
        f"which is {now} now. Call the tf.function itself, which is traced again when the workers "
        "change, or get its concrete function again"
    )


@unconverted
def query(question: Query, process_set_id: int = 0, name: str | None = None) -> Tensor:
    if in_xla():
        answer = tf.constant(fixed_answer(question, process_set_id), name=name or "Const")
        if is_elastic() and not xla_problem and tf.compat.v1.executing_eagerly_outside_functions():
            still_answers((question, process_set_id), answer)
        return answer
    answer = ops.rondel_query(question=question, process_set_id=process_set_id, name=name)
    if not tf.executing_eagerly():
        run_independently(answer.op)
    return answer


def size_op(process_set_id: int = 0, name: str | None = None) -> Tensor:
    return query(Query.SIZE, process_set_id, name)


def process_set_included_op(process_set_id: int = 0, name: str | None = None) -> Tensor:
    """1 on the set's members, and 0 elsewhere."""
    return query(Query.INCLUDED, process_set_id, name)


def rank_op(name: str | None = None) -> Tensor:
    return query(Query.RANK, 0, name)


def local_size_op(name: str | None = None) -> Tensor:
    return query(Query.LOCAL_SIZE, 0, name)


def local_rank_op(name: str | None = None) -> Tensor:
    return query(Query.LOCAL_RANK, 0, name)
