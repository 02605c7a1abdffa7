import contextlib
import copy
import inspect
import itertools
import json
import os
import sys
import time
import warnings
from pathlib import Path

import torch
from recording import attempt, record

import horovod.torch as hvd
from horovod.common.exceptions import HorovodInternalError

os.environ["HOROVOD_TIMELINE"] = "DYNAMIC"
hvd.init(process_sets="dynamic")
RANK = hvd.rank()
OPS = (hvd.Average, hvd.Sum, hvd.Min, hvd.Max, hvd.Product)


def wait_until(condition):
    """Horovod's Python cannot import test/support/events.py. The job has a limit for a hang."""
    while not (result := condition()):
        time.sleep(0.005)
    return result


REDUCED = (torch.int32, torch.int64, torch.float16, torch.float32, torch.float64)
SCALED = [(x, hvd.Sum) for x in REDUCED] + [(x, hvd.Average) for x in REDUCED[2:]]
MOVED = (*REDUCED, torch.int8, torch.uint8, torch.int16)


def rows(count=4, dtype=torch.float32):
    return (torch.arange(count * 2).reshape(count, 2) * (RANK + 1) + RANK).to(dtype)


# ---- Facts ----


def case_placement():
    names = ("rank", "size", "local_rank", "local_size", "cross_rank", "cross_size")
    return [getattr(hvd, name)() for name in names]


def case_flags():
    names = ("is_initialized", "mpi_threads_supported", "mpi_enabled", "gloo_enabled", "mpi_built")
    names += ("ddl_built", "ccl_built", "rocm_built")
    return [bool(getattr(hvd, name)()) for name in names], [*map(int, (*OPS, hvd.Adasum))]


def case_order_of_arguments():
    forms = ("", "_", "_async", "_async_")
    names = [
        f"{x}{form}" for x in ("allreduce", "grouped_allreduce", "broadcast") for form in forms
    ]
    gathers = ("allgather", "grouped_allgather", "reducescatter", "grouped_reducescatter")
    names += [f"{x}{form}" for x in (*gathers, "alltoall") for form in ("", "_async")]
    names += ["sparse_allreduce_async", "poll", "synchronize", "barrier", "broadcast_object"]
    names += ["broadcast_optimizer_state", "DistributedOptimizer", "ProcessSet", "start_timeline"]
    found = {name: inspect.signature(getattr(hvd, name)).parameters.values() for name in names}
    return {k: [x.name for x in v if x.kind != x.KEYWORD_ONLY] for k, v in found.items()}


def case_gloo_built():
    return bool(hvd.gloo_built())


# ---- Collectives ----


def case_allreduce():
    return [hvd.allreduce(rows(dtype=dtype), op=op) for dtype in REDUCED for op in OPS]


def case_allreduce_of_scalars_and_nothing():
    return hvd.allreduce(torch.tensor(RANK + 1.0)), hvd.allreduce(torch.zeros(0, 3))


def case_average_argument():
    return [hvd.allreduce(rows(), average) for average in (True, False)]


def case_integer_averages():
    return hvd.allreduce(torch.tensor([1, -1]) * (RANK + 1))


def case_scales():
    scales = {"prescale_factor": 0.5, "postscale_factor": 3.0}
    return [hvd.allreduce(rows(dtype=x), op=op, **scales) for x, op in SCALED]


def case_in_place_and_asynchronous():
    tensors = [rows() for _ in range(4)]
    handles = [hvd.allreduce_async_(tensors[0], name="a"), hvd.allreduce_async(tensors[1])]
    handles.append(hvd.broadcast_async_(tensors[2], 1))
    wait_until(lambda: hvd.poll(handles[0]))
    results = [*map(hvd.synchronize, handles), hvd.allreduce_(tensors[3])]
    return results, tensors, [x is y for x, y in zip(results, tensors)]


def case_names_match_in_any_order():
    order = "xy" if RANK else "yx"
    handles = {x: hvd.allreduce_async(rows() * ord(x), name=x) for x in order}
    return {name: hvd.synchronize(handle) for name, handle in handles.items()}


def case_grouped():
    def pair():
        return [rows(3), rows(5)]

    blocking = ("allreduce", "allreduce_", "allgather", "reducescatter")
    later = ("allreduce_async", "allreduce_async_", "allgather_async", "reducescatter_async")
    results = [getattr(hvd, f"grouped_{name}")(pair()) for name in blocking]
    return results + [hvd.synchronize(getattr(hvd, f"grouped_{x}")(pair())) for x in later]


def case_compression():
    class Doubling:
        def compress(self, tensor):
            return tensor * 2, 4

        def decompress(self, tensor, context):
            return tensor / context

    compressors = (hvd.Compression.none, hvd.Compression.fp16, Doubling())
    results = [hvd.allreduce(rows(), compression=x) for x in compressors]
    return results, hvd.Compression.fp16.compress(rows())[0]


def case_allgather():
    uneven = [hvd.allgather(rows(2 + RANK, dtype)) for dtype in MOVED]
    return uneven, hvd.allgather(rows(RANK)), hvd.synchronize(hvd.allgather_async(rows()))


def case_broadcast():
    results = [hvd.broadcast(rows(dtype=dtype), 1) for dtype in MOVED]
    return results, hvd.broadcast_(rows(), 0), hvd.synchronize(hvd.broadcast_async(rows(), 1))


def case_alltoall():
    splits = [1 + RANK, 3 - RANK]
    return (
        hvd.alltoall(rows()),
        hvd.alltoall(rows(), splits),
        hvd.alltoall(rows(), torch.tensor(splits, dtype=torch.int32)),
        hvd.synchronize(hvd.alltoall_async(rows())),
    )


def case_reducescatter():
    results = [hvd.reducescatter(rows(5, dtype), op=op) for dtype in REDUCED for op in OPS[:2]]
    scaled = hvd.reducescatter(rows(5), prescale_factor=0.5, postscale_factor=3.0)
    return results, scaled, hvd.synchronize(hvd.reducescatter_async(rows(5)))


def case_sparse():
    tensor = torch.sparse_coo_tensor([[0, 1 + RANK]], rows(2), (4, 2))
    results = [hvd.sparse_allreduce_async(tensor, f"s{op}", op)() for op in OPS[:2]]
    return [(x._indices(), x._values(), list(x.shape)) for x in results]


def case_objects():
    return hvd.broadcast_object({"a": RANK}, 1), hvd.allgather_object("x" * RANK)


def case_barrier():
    return hvd.barrier()


def case_process_sets():
    first, second = hvd.add_process_set([0]), hvd.add_process_set(hvd.ProcessSet([1]))
    own = (first, second)[RANK]
    facts = [(x.process_set_id, x.ranks, x.size(), x.included()) for x in (first, second)]
    results = hvd.allreduce(rows(), process_set=own), hvd.broadcast(rows(), RANK, process_set=own)
    errors = attempt(first.rank), attempt(hvd.add_process_set, [0])
    removed = [hvd.remove_process_set(x) for x in (first, first, hvd.global_process_set)]
    again = hvd.add_process_set([0])
    ids = first.process_set_id, again.process_set_id, hvd.global_process_set.process_set_id
    removed += map(hvd.remove_process_set, (again, second))
    return facts, results, errors, removed, ids, first.size()


def case_timeline():
    """Both libraries write the trace on another thread, some time after the call."""
    path = Path(sys.argv[1], "trace.json")

    def is_written():
        hvd.allreduce(rows(), name="traced")
        written = any(b"traced" in each.read_bytes() for each in path.parent.glob("trace*.json"))
        return hvd.broadcast_object(written)

    def whole_trace():
        with contextlib.suppress(OSError, ValueError):
            return json.loads(path.read_text())

    hvd.start_timeline(str(path), mark_cycles=True)
    wait_until(is_written)
    hvd.stop_timeline()
    hvd.barrier()
    return "traced" in json.dumps(wait_until(whole_trace))


# ---- Gradients ----


def gradient_through(collective, count=4):
    tensor = rows(count).requires_grad_()
    result = collective(tensor)
    (result * (RANK + 1 + torch.arange(result.numel()).reshape(result.shape))).sum().backward()
    return tensor.grad


def case_gradient_of_allreduce():
    scales = {"prescale_factor": 0.5, "postscale_factor": 3.0}
    return [gradient_through(lambda x, op=op: hvd.allreduce(x, op=op, **scales)) for op in OPS[:2]]


def case_gradient_of_max():
    return gradient_through(lambda x: hvd.allreduce(x, op=hvd.Max))


def case_gradient_of_allgather():
    return gradient_through(hvd.allgather, 2 + RANK)


def case_gradient_of_broadcast():
    return gradient_through(lambda x: hvd.broadcast(x, 1))


def case_gradient_of_alltoall():
    return gradient_through(lambda x: hvd.alltoall(x, [1 + RANK, 3 - RANK])[0])


def case_gradient_of_reducescatter():
    return [gradient_through(lambda x, op=op: hvd.reducescatter(x, op=op), 5) for op in OPS[:2]]


def case_gradient_of_lists():
    calls = (hvd.grouped_allreduce, hvd.grouped_allgather, hvd.grouped_reducescatter)
    return [gradient_through(lambda x, f=f: torch.cat(f([x, x * 2]))) for f in calls]


# ---- Errors ----


def case_mismatches():
    return [
        attempt(hvd.allreduce, rows(2 + RANK), name="shape"),
        attempt(hvd.allreduce, rows(dtype=REDUCED[RANK]), name="dtype"),
        attempt(hvd.broadcast, rows(), RANK, name="root"),
        attempt(hvd.allgather, torch.ones(1, 1 + RANK), name="columns"),
        hvd.allreduce(rows()),
    ]


def case_the_exception_can_be_caught():
    try:
        hvd.allreduce(rows(2 + RANK), name="caught")
    except HorovodInternalError as error:
        return isinstance(error, RuntimeError)
    return None


def case_bad_arguments():
    return [
        attempt(hvd.allreduce, rows(), average=True, op=hvd.Sum),
        attempt(hvd.alltoall, rows(3)),
        attempt(hvd.alltoall, rows(), [4, 4]),
        attempt(hvd.broadcast, rows(), 7),
        attempt(hvd.reducescatter, torch.tensor(1.0)),
        attempt(hvd.broadcast_parameters, 3, 0),
    ]


# ---- Training ----


def network(seed=0):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1)
    return torch.nn.Sequential(*layers).double()


def loss_of(model, step):
    inputs = torch.sin(torch.arange(12.0).reshape(4, 3) * (step + 1) + RANK).double()
    return (model(inputs) - 1).square().mean()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)


def train(model, optimizer, passes=1):
    for step in range(3):
        optimizer.zero_grad()
        for each in range(passes):
            loss_of(model, step * passes + each).backward()
        optimizer.step()
    return model.state_dict()


def trained(passes=1, **options):
    model = network()
    return train(model, hvd.DistributedOptimizer(sgd(model), **options), passes)


def case_the_usual_start():
    results = []
    for make in (sgd, lambda model: torch.optim.AdamW(model.parameters(), 0.1)):
        model = network(RANK)
        optimizer = hvd.DistributedOptimizer(make(model), model.named_parameters())
        hvd.broadcast_parameters(model.state_dict(), root_rank=1)
        results.append((train(model, optimizer), optimizer.state_dict()["state"]))
    return results


def case_resuming_on_the_root():
    model = network()
    plain = torch.optim.Adam(model.parameters(), 0.3)
    train(model, plain)
    optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters(), 0.1))
    if RANK == 0:
        optimizer.load_state_dict(plain.state_dict())
    hvd.broadcast_parameters(list(model.state_dict().items()), 0)
    hvd.broadcast_optimizer_state(optimizer, 0)
    return train(model, optimizer), optimizer.param_groups[0]["lr"]


def case_optimizer_options():
    options = [{"op": hvd.Sum}, {"gradient_predivide_factor": 4.0}, {"groups": 2}]
    return [trained(**each) for each in options]


def case_accumulation():
    return trained(3, backward_passes_per_step=3), trained(2, backward_passes_per_step=3)


def case_changing_the_passes():
    model = network()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    optimizer.set_backward_passes_per_step(2)
    return train(model, optimizer, 2)


def case_clipping():
    model = network()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    for step in range(3):
        optimizer.zero_grad()
        loss_of(model, step).backward()
        optimizer.synchronize()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        with optimizer.skip_synchronize():
            optimizer.step()
    return model.state_dict()


def case_unused_parameters():
    model = network()
    model.unused = torch.nn.Parameter(torch.ones(2).double())
    model.frozen = torch.nn.Parameter(torch.ones(2).double(), requires_grad=False)
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters())
    weights = train(model, optimizer)
    del weights["unused"]
    return weights, model.frozen.grad


def case_a_parameter_of_one_rank():
    weight = torch.nn.Parameter(torch.ones(2))
    other = torch.nn.Parameter(torch.ones(2))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight, other], lr=1))
    ((weight + other * 3) if RANK else weight).sum().backward()
    optimizer.step()
    return weight, other


def case_a_scheduler_of_the_given_optimizer():
    model = network()
    given = sgd(model)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(given, 0.5)
    optimizer = hvd.DistributedOptimizer(given)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scheduler.step()
    kinds = isinstance(optimizer, torch.optim.SGD), type(optimizer).__name__
    return train(model, optimizer), kinds


def case_sparse_gradients():
    results, kinds = [], (torch.optim.SGD, torch.optim.SparseAdam)
    for kind, as_dense in itertools.product(kinds, (False, True)):
        torch.manual_seed(0)
        table = torch.nn.Embedding(4, 2, sparse=True)
        optimizer = hvd.DistributedOptimizer(
            kind(table.parameters(), 0.1), sparse_as_dense=as_dense
        )
        for step in range(2):
            optimizer.zero_grad()
            table(torch.tensor([0, 1 + RANK + step])).square().sum().backward()
            optimizer.step()
        results.append((table.weight, table.weight.grad.is_sparse))
    return results


def case_bad_optimizers():
    model = network()
    named = list(model.named_parameters())
    return [
        attempt(hvd.DistributedOptimizer, sgd(model), named[1:]),
        attempt(hvd.DistributedOptimizer, sgd(model), [("same", x) for _, x in named]),
        attempt(hvd.DistributedOptimizer, sgd(model), op=hvd.Sum, gradient_predivide_factor=2),
    ]


# ---- Deliberate differences ----


def case_float16_average():
    return hvd.allreduce(torch.tensor([40000.0]).half()).item()


def case_large_integer_average():
    return hvd.allreduce(torch.tensor([2**53 + 1])).item() - 2**53


def case_scaled_integer_average():
    return hvd.allreduce(torch.tensor([RANK]), postscale_factor=4.0).item()


def case_compressed_float64():
    third = torch.tensor([1 / 3], dtype=torch.float64)
    return hvd.allreduce(third, compression=hvd.Compression.fp16).item() == 1 / 3


def case_more_dtypes_and_layouts():
    tensors = torch.ones(2).bfloat16(), torch.ones(2, 3).t()
    return [attempt(lambda x=x: list(hvd.allreduce(x).shape)) for x in tensors]


def case_adasum():
    return hvd.grouped_allreduce([rows(), rows(3).sin().double()], op=hvd.Adasum)


def case_handles_are_numbers():
    handle = hvd.allreduce_async(rows())
    hvd.synchronize(handle)
    return isinstance(handle, int)


def case_elastic_state():
    sampler = hvd.elastic.ElasticSampler(range(12), seed=3)
    state = hvd.elastic.TorchState(sampler=sampler, epoch=3 + hvd.rank())
    sampler.set_epoch(1)
    sampler.record_batch(0, 2)
    state.commit()
    state.sync()
    return [state.epoch, sampler.state_dict()["processed_num"], list(sampler)]


def case_batch_norm_on_the_cpu():
    return attempt(lambda: list(hvd.SyncBatchNorm(2)(rows()).shape))


def ranks_agree(model):
    first, second = hvd.allgather_object([x.tolist() for x in model.parameters()])
    return first == second


def case_ranks_agree_after_thawing():
    model = network()
    model[0].requires_grad_(False)
    optimizer = hvd.DistributedOptimizer(sgd(model))
    model[0].requires_grad_(True)
    train(model, optimizer)
    return ranks_agree(model)


def case_ranks_agree_after_resuming_with_weight_decay():
    model = network()
    optimizer = sgd(model)
    if RANK == 0:
        reference = copy.deepcopy(model)
        train(reference, used := sgd(reference))
        optimizer.load_state_dict(used.state_dict())
    hvd.broadcast_optimizer_state(optimizer, 0)
    return ranks_agree(model)


def case_the_given_optimizer_is_returned_with_its_state():
    model = network()
    train(model, given := sgd(model))
    optimizer = hvd.DistributedOptimizer(given)
    return optimizer is given, len(optimizer.state)


def case_an_unused_weight_decays():
    used, unused = (torch.nn.Parameter(torch.ones(1)) for _ in range(2))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([used, unused], 0.5, weight_decay=0.5))
    used.backward()
    optimizer.step()
    return unused.item()


def case_weights_decay_when_no_state_is_broadcast():
    weight = torch.nn.Parameter(torch.ones(1))
    hvd.broadcast_optimizer_state(torch.optim.SGD([weight], 0.5, weight_decay=0.5), 0)
    return weight.item()


def case_weights_that_differ():
    model = network(RANK)
    optimizer = hvd.DistributedOptimizer(sgd(model))
    return attempt(lambda: len(train(model, optimizer)))


def case_reduced_when_backward_returns():
    """With compression, Horovod's own reduction cannot race with this read of the gradient."""
    weight = torch.nn.Parameter(torch.ones(1))
    plain = torch.optim.SGD([weight], lr=1)
    optimizer = hvd.DistributedOptimizer(plain, compression=hvd.Compression.fp16)
    (weight * (RANK + 1)).backward()
    is_reduced = weight.grad.item() == 1.5
    optimizer.step()
    return is_reduced


def case_extra_backward_passes():
    model = network()
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters())
    errors = [attempt(loss_of(model, step).backward) for step in range(2)]
    optimizer.synchronize()
    return errors[1]


# ---- After these, Horovod's ranks number their unnamed calls differently ----


def case_optimizer_in_a_process_set():
    first = hvd.add_process_set([0])
    weights = trained(process_set=first)
    hvd.barrier()
    hvd.remove_process_set(first)
    return weights


def case_name_in_flight():
    if RANK == 0:
        handle = hvd.allreduce_async(rows(), name="busy")
        error = attempt(hvd.allreduce_async, rows(), name="busy")
    hvd.allreduce(rows(), name="turn")
    if RANK == 1:
        handle, error = hvd.allreduce_async(rows(), name="busy"), None
    return error, hvd.synchronize(handle)


def after_a_join(op):
    result = hvd.allreduce(torch.tensor([4.0]), name=f"alone{op}", op=op).item() if RANK else None
    return hvd.join(), result


def case_join():
    return [after_a_join(op) for op in OPS[:2]]


def case_minimum_after_a_join():
    return hvd.allgather_object(after_a_join(hvd.Min)[1], "minimum")[1]


record(globals(), hvd)
