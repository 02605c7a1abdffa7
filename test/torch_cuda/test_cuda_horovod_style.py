"""rondel.torch on CUDA tensors: handles, outputs of unknown size, and the optimizer's buckets."""

import copy
import gc
import weakref

import gpu_job
import pytest
import torch
import torch.distributed as dist
from cuda_training import batches, by_fsdp2, check_against_one_process, network, sgd, take_step
from events import wait_until
from gpu_job import REAL, held_stream, late_stream
from setups import DIRECT, EACH_PATH, EVERY, NCCL, SIZE, on
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import rondel.torch as hvd
from rondel import RondelError
from rondel._collectives import Collectives
from rondel.torch._optimizer import bucket_plan
from rondel.torch._tensors import TensorAdapter

ONE_HOST = [setup for setup in DIRECT if setup.hosts == 1]


def full(value, *shape):
    return torch.full(shape, float(value), device="cuda")


# ---- Handles ----


@on(ONE_HOST)
def test_a_wait_lets_go_of_the_tensors_before_the_gpu_has_finished(rank):
    hvd.allreduce(full(1, 1000))
    with held_stream():
        tensor = full(rank, 1000)
        alive = weakref.ref(tensor)
        handle = hvd.allreduce_async(tensor, name="again", op=hvd.Sum)
        del tensor
        wait_until(handle.queued)
        assert alive() is not None
        result = handle.wait(0)
        assert alive() is None and not handle.done()
        before = torch.cuda.memory_allocated()
        for _ in range(10):
            hvd.allreduce(full(rank, 1000), name="again")
        assert torch.cuda.memory_allocated() == before
        with torch.cuda.stream(other := torch.cuda.Stream()):
            seen = handle.wait().clone()
    wait_until(handle.done)
    other.synchronize()
    assert result.tolist() == seen.tolist() == [sum(range(SIZE))] * 1000


@on(ONE_HOST)
def test_a_plan_follows_the_current_stream(rank):
    summed, own, gathered = full(0, 300_000), full(0, 2), full(0, 2 * SIZE)
    plan = hvd.Plan("planned")
    plan.allreduce_(summed, op=hvd.Sum)
    plan.allgather(own, gathered)
    plan.run()
    for stream in [torch.cuda.current_stream()] * 2 + [torch.cuda.Stream()] * 2:
        torch.cuda.synchronize()
        with late_stream(stream), torch.cuda.stream(stream):
            summed.fill_(rank)
            own.fill_(rank)
            plan.run()
            seen = summed[-1:].clone(), gathered[::2].clone()
        stream.synchronize()
        assert [x.tolist() for x in seen] == [[sum(range(SIZE))], list(range(SIZE))]


@on(NCCL[:1])
def test_a_result_outlasts_its_use_on_another_stream(rank):
    consumer = torch.cuda.Stream()
    for is_first_wait in True, False:
        handle = hvd.allreduce_async(full(1, 1000), op=hvd.Sum)
        if not is_first_wait:
            handle.wait()
        with late_stream(consumer):
            with torch.cuda.stream(consumer):
                seen = handle.wait().clone()
            del handle
            hvd.allreduce(full(0, 1)).cpu()
            unrelated = [full(-99, 1000) for _ in range(4)]
        consumer.synchronize()
        assert seen.tolist() == [SIZE] * 1000 and unrelated[0][0] == -99


@on(NCCL[:1])
def test_an_input_from_another_stream_may_be_freed_after_the_wait(rank):
    caller, tensor = torch.cuda.Stream(), full(1, 3000)
    caller.wait_stream(torch.cuda.current_stream())
    with late_stream(caller):
        with torch.cuda.stream(caller):
            result = hvd.allreduce(tensor, op=hvd.Sum)
        del tensor
        unrelated = [full(-99, 3000) for _ in range(4)]
    caller.synchronize()
    assert result.tolist() == [SIZE] * 3000 and unrelated[0][0] == -99


@on(NCCL[:1])
def test_a_graph_captures_a_wait_on_another_stream_with_its_copy_back(rank):
    ordered = Collectives(TensorAdapter(keeps_cuda=True, ordered=True))
    strided, side, graph = full(0, 3, 2).t(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    ordered.allreduce_(strided, op=hvd.Sum)
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        gpu_job.delay_stream(5000)
        handle = ordered.allreduce_async_(strided, op=hvd.Sum)
        with torch.cuda.stream(side):
            handle.wait()
        handle.done()
        doubled = handle.wait() * 2
    for value in 1, 2:
        strided.fill_(value)
        graph.replay()
        assert doubled.tolist() == [[2 * value * SIZE] * 3] * 2
    wait_until(handle.done)


# ---- Outputs whose size is known only after negotiation ----


@on(EACH_PATH)
def test_ragged_calls_stay_on_the_device(rank, setup):
    # Rank 0 has no rows, and the last has more than the mean, so each kind of output is made.
    rows = [torch.full((member * member, 3), float(member)) for member in range(SIZE)]
    own, sent = rows[rank].cuda(), full(rank, sum(range(SIZE)), 2)
    consumer = torch.cuda.Stream()
    with late_stream(consumer):
        handles = [
            hvd.grouped_allgather_async([own, own[:0], own.t().contiguous().t()], "gather"),
            hvd.alltoall_async(sent, range(SIZE), "alltoall"),
        ]
        with torch.cuda.stream(consumer):
            for handle in handles[:: -1 if rank else 1]:
                handle.wait()
    if not REAL:
        gpu_job.reset_counts()
    again = hvd.allgather(own)
    torch.cuda.current_stream().synchronize()
    if not REAL and setup.path != "staged":
        assert not any(gpu_job.counts("bytes_to_host", "bytes_to_device").values())
    (whole, empty, strided), (received, splits) = (handle.wait() for handle in handles)
    for result in whole, strided, again:
        assert result.is_cuda and torch.equal(result.cpu(), torch.cat(rows))
    assert empty.shape == (0, 3) and splits.tolist() == [rank] * SIZE
    assert received.cpu().tolist() == [[member] * 2 for member in range(SIZE) for _ in range(rank)]
    whole.resize_(1000)


@pytest.mark.skipif(REAL, reason="only the stand-in can fail a call")
@on(NCCL[:1])
def test_a_ragged_output_is_freed_and_may_fail_or_lack_a_pool(rank):
    out_of_memory, not_supported = 2, 801
    driver, own = gpu_job.driver(), full(rank, rank)
    expected = [member for member in range(SIZE) for _ in range(member)]
    for call, error in [
        (b"cuMemAllocAsync", out_of_memory),
        (b"cuStreamCreateWithPriority", out_of_memory),
        (b"cuMemAllocAsync", not_supported),
    ]:
        if rank == 0:
            driver.standin_inject(call, 1, error)
        if error == not_supported:
            assert hvd.allgather(own).tolist() == expected
        else:
            with pytest.raises(MemoryError, match="rank 0 could not allocate its output"):
                hvd.allgather(own)
    before = driver.standin_live_objects()
    for _ in range(20):
        assert hvd.allgather(own).tolist() == expected
    # The engine makes events as it goes, but only the first two ranks need memory from the driver.
    growth = hvd.allgather_object(driver.standin_live_objects() - before)
    assert max(growth) - min(growth) < 10


@on(NCCL[:1])
def test_sparse_tensors_and_batch_norm_do_not_hold_the_host(rank):
    def entries(extent):
        indices = torch.tensor([[rank]]).cuda()
        return torch.sparse_coo_tensor(
            indices, full(rank, 1, 2), (extent, 2), check_invariants=False
        )

    inputs, sparse = batches(1)[0], entries(SIZE)
    norm, alone = hvd.SyncBatchNorm(8).cuda(), nn.BatchNorm1d(8)
    own = inputs[rank].cuda().requires_grad_()
    copy.deepcopy(norm)(own.detach())
    with held_stream():
        mean = hvd.sparse_allreduce_async(sparse)()
        norm(own)[0].exp().sum().backward()
    alone(inputs.requires_grad_().flatten(0, 1)).view_as(inputs)[:, 0].exp().sum().backward()
    assert_close(own.grad.cpu(), inputs.grad[rank])
    assert_close(norm.running_var.cpu(), alone.running_var)
    assert mean.shape == (SIZE, 2) and mean._indices().tolist() == [list(range(SIZE))]
    assert mean._values().tolist() == [[member / SIZE] * 2 for member in range(SIZE)]
    with pytest.raises(RondelError, match="shape"):
        hvd.sparse_allreduce_async(entries(SIZE + rank))()


# ---- The optimizer ----


@pytest.fixture
def small_buckets(monkeypatch):
    """Make a bucket end after two weights of the network."""
    monkeypatch.setattr(bucket_plan, "BUCKET_BYTES", 512)


def train(rank, loss_of, steps, **options):
    """Compare each step's gradients with one process's. loss_of() gives None if a rank joins."""
    alone, model = network(layers=5), network(layers=5).cuda()
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters(), **options)
    plain, kept = sgd(alone), []
    for step, batch in enumerate(batches(steps)):
        losses = [loss_of(alone, batch[member], step, member) for member in range(SIZE)]
        for each in optimizer, plain:
            each.zero_grad()
        (sum(x for x in losses if x is not None) / SIZE).backward()
        if losses[rank] is not None:
            loss_of(model, batch[rank].cuda(), step, rank).backward()
            kept.append(
                [
                    (x.grad, y.grad)
                    for x, y in zip(model.parameters(), alone.parameters(), strict=True)
                ]
            )
            optimizer.step()
        plain.step()
        if any(x is None for x in losses):
            last = hvd.join()
            hvd.broadcast_parameters(model, last)
            hvd.broadcast_optimizer_state(optimizer, last)
    assert_close(
        [[x for x, _ in step] for step in kept],
        [[y for _, y in step] for step in kept],
        check_device=False,
    )
    return optimizer


def through(layers, batch):
    for layer in layers:
        batch = layer(batch)
    return batch.square().mean()


@on(ONE_HOST)
@pytest.mark.usefixtures("small_buckets")
def test_buckets_follow_changing_use_and_a_rank_that_has_joined(rank):
    used = [[0, 1, 2], [0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3], [0, 3], [0, 3], [0, 3]]

    def loss_of(model, batch, step, member):
        if step == 2 and member == 1:  # This rank misses the plan that adds a layer.
            return None
        return through([model[index] for index in used[step][member == 2 :]], batch)

    plan = train(rank, loss_of, len(used))._reducer.plan
    assert [list(bucket.views) for bucket in plan.buckets] in ([[7, 6, 1, 0]], [[6, 7, 0, 1]])


@on(NCCL[:1])
@pytest.mark.usefixtures("small_buckets")
def test_a_bucket_is_sent_again_if_a_gradient_grows_afterwards(rank):
    def loss_of(model, batch, _step, _member):
        for _ in range(2):
            batch = checkpoint(model, batch.requires_grad_(), use_reentrant=True)
        return batch.square().mean()

    train(rank, loss_of, 3)


@on(ONE_HOST)
@pytest.mark.usefixtures("small_buckets")
@pytest.mark.parametrize("groups", [None, 1])
def test_a_bucket_waits_for_gradients_from_a_late_stream(rank, groups):
    side = torch.cuda.Stream()  # Layers 1 and 2 share a bucket, but not a stream.

    def loss_of(model, batch, _step, _member):
        if not batch.is_cuda:
            return through(model[:2], batch) + through(model[2:], batch)
        main = torch.cuda.current_stream()
        first = through(model[:2], batch)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            second = through(model[2:], batch)
            second.register_hook(lambda _: gpu_job.delay_stream(30_000))
        main.wait_stream(side)
        return first + second

    train(rank, loss_of, 3, groups=groups)


@on([setup for setup in EVERY if setup.hosts == 2])
@pytest.mark.usefixtures("small_buckets")
def test_8_bits_feed_errors_back_until_a_gradient_overflows(rank):
    # The first element of each block of 32 sets a scale on which the others round to zero.
    block = torch.tensor([50] + [0.125] * 31)
    gradients = [block.repeat(blocks) for blocks in (3, 4)]  # The second has a call of its own.
    weights = [nn.Parameter(torch.zeros_like(x).cuda()) for x in gradients]
    plain = torch.optim.SGD(weights, lr=0)
    optimizer = hvd.DistributedOptimizer(plain, compression=hvd.Compression.int8, op=hvd.Sum)

    def reduced(factor=1.0):
        optimizer.zero_grad()
        torch.autograd.backward(weights, [(factor * gradients[0]).cuda(), gradients[1].cuda()])
        return torch.cat([x.grad.cpu() for x in weights])

    exact, results = SIZE * torch.cat(gradients), [reduced() for _ in range(9)]
    assert results[0].equal(exact.floor())
    assert_close(sum(results), len(results) * exact, rtol=0, atol=2)
    assert reduced(torch.inf if rank == 1 else 1.0)[0].isinf()
    assert_close([reduced() for _ in range(3)], results[:3], rtol=0, atol=0)


@on(NCCL[:1])
def test_a_failed_pass_or_another_shape_raises_on_all_ranks(rank):
    model = network().cuda()
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters())
    hidden = model[0](full(1, 2, 8))
    if rank == 1:
        hidden.register_hook(lambda _: 1 / 0)
    with pytest.raises((RondelError, ZeroDivisionError), match=r"failed on rank 1|by zero"):
        through(model[1:], hidden).backward()
    optimizer.zero_grad()

    odd = nn.Parameter(full(1, *((2, 3) if rank else (3, 2))))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([odd], 0.1), [("odd", odd)])
    with pytest.raises(RondelError, match=r"optimizer\d+/odd"):
        odd.sum().backward()


@on(NCCL[:1])
def test_accumulating_scaling_and_clipping_do_not_hold_the_host(rank):
    weight, scaler = nn.Parameter(full(0, 4)), torch.amp.GradScaler()
    fused = torch.optim.SGD([weight], 1, fused=True)
    optimizer = hvd.DistributedOptimizer(fused, backward_passes_per_step=2)

    def step(factor):
        optimizer.zero_grad(set_to_none=False)
        for _ in range(2):
            scaler.scale((weight * factor).sum()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_([weight], 100)
        scaler.step(optimizer)
        scaler.update()

    step(rank)
    step(rank)
    with held_stream():
        step(float("inf") if rank == 1 else 1)  # All ranks must skip this step.
        step(rank)
    assert weight.tolist() == [-3 * (SIZE - 1)] * 4


@on(NCCL[:1])
def test_weights_that_differ_are_found_without_holding_the_host(rank):
    model, batch = network(layers=1).cuda(), full(1, 2, 8)
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters())

    def step():
        optimizer.zero_grad()
        through(model, batch).backward()
        optimizer.step()

    for _ in range(3):
        step()
    with held_stream():
        model[0][0].bias.data.add_(rank == 2)
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with pytest.raises(RondelError, match=r"differs between ranks after step 6.* on rank 2"):
        step()


# ---- Windows ----


def window_calls_of(step):
    gpu_job.reset_counts()
    step()
    return gpu_job.counts("nccl_window_calls")["nccl_window_calls"]


@pytest.mark.skipif(REAL, reason="only the stand-in has counters")
@on(ONE_HOST)
def test_buckets_and_fsdp2s_buffers_are_in_windows_where_nccl_is_used(rank, setup):
    uses_nccl = setup.path == "nccl"
    weight = nn.Parameter(full(0, 1 << 18))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1))
    weight.sum().backward()
    optimizer.zero_grad()
    assert window_calls_of((weight * rank).sum().backward) == uses_nccl
    assert not (uses_nccl and gpu_job.counts("move_bytes")["move_bytes"])
    assert weight.grad[::4096].tolist() == [(SIZE - 1) / 2] * 64

    model, optimizer = by_fsdp2(network(layers=2))
    for layer in model:
        layer.set_allocate_memory_from_process_group_for_comm(True)
    all_batches = batches(3)
    *first, last = all_batches[:, rank].cuda()
    for batch in first:
        take_step(model, optimizer, batch)
    with held_stream():
        # Each layer is gathered in both passes, and its gradient is scattered.
        assert window_calls_of(lambda: take_step(model, optimizer, last)) == 6 * uses_nccl
    check_against_one_process(model, network(layers=2), all_batches)


@on(NCCL[:1])
def test_an_uneven_gradient_from_a_window_is_gathered(rank):
    """Only the last rank pads its shard, which makes a tensor in ordinary memory."""
    width = 2 * SIZE - 1
    model, _ = by_fsdp2(network(width, layers=1))
    model[0].set_allocate_memory_from_process_group_for_comm(True)
    alone, (batch,) = network(width, layers=1), batches(1, width)
    model(batch[rank].cuda()).mean().backward()
    alone(batch).mean().backward()
    for sharded, whole in zip(model.parameters(), alone.parameters(), strict=True):
        assert_close(sharded.grad.full_tensor().cpu(), whole.grad)


@pytest.mark.skipif(REAL, reason="only the stand-in can fail a call")
@on(NCCL[:1])
def test_all_ranks_take_the_same_window_or_none(rank):
    group = dist.new_group()
    backend = group._get_backend(torch.device("cuda"))

    def summed():
        tensor = backend.allocate_tensor(100, dtype=torch.float32, device=torch.device("cuda"))
        dist.all_reduce(tensor.fill_(1), group=group)
        assert tensor.tolist() == [SIZE] * 100
        return tensor

    first = summed()
    address, kept = first.data_ptr(), first[:1] if rank == 1 else None
    del first
    assert summed().data_ptr() != address
    del kept
    both = summed(), summed()
    assert both[0].data_ptr() == address
    if rank == 2:
        gpu_job.driver().standin_inject(b"ncclMemAlloc", 1, 2)
    assert [window_calls_of(summed) for _ in range(2)] == [0, 1]
    dist.destroy_process_group(group)
    assert both[1].tolist() == [SIZE] * 100
    graph, total = torch.cuda.CUDAGraph(), full(0, 1)
    with torch.cuda.graph(graph):
        del both  # Freeing a window here would spoil the capture.
        total.add_(1)
    graph.replay()
    assert total.item() == 1


@on(NCCL[:1])
def test_collecting_an_optimizer_does_not_wait_for_the_gpu(rank):
    weight = nn.Parameter(full(0, 1 << 18))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1))
    for _ in range(2):
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
    collected = weakref.ref(optimizer)
    with held_stream():
        del optimizer, weight
        gc.collect()
    assert collected() is None
