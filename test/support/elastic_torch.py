"""PyTorch training under faults, on the CPU or a GPU: the workers' script, and the checks.

A worker brings its faults on itself at fixed points of the training, so no check depends on timing.
"""

import hashlib
import os
import signal
import sys
from pathlib import Path

from elastic_jobs import ElasticJob, is_first_time, report
from events import wait_until

if __name__ == "__main__" and Path("closed").exists():  # The job is to go on without this worker.
    wait_until(lambda: not Path("closed").exists())
if __name__ == "__main__" and sys.argv[2] == "cuda":
    import gpu_job

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rondel.torch as hvd
import rondel.torch.distributed  # noqa: F401

SAMPLES, BATCH, EPOCHS = 47, 4, 3


def dataset():
    inputs = torch.randn(SAMPLES, 4, generator=torch.Generator().manual_seed(0)).double()
    return TensorDataset(torch.arange(SAMPLES), inputs)


def loss_of(model, inputs):
    return (model(inputs) - inputs[:, :2]).square().mean()


def make(*middle):
    return nn.Sequential(nn.Linear(4, 2048), *middle, nn.Tanh(), nn.Linear(2048, 2)).double()


def optimizer_for(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, gamma=0.9)


def die_once(name):
    if is_first_time(name):
        os.kill(os.getpid(), signal.SIGKILL)


def state_for(model, device, passes=1, **values):
    optimizer, scheduler = optimizer_for(model.to(device))
    optimizer = hvd.DistributedOptimizer(
        optimizer, model.named_parameters(), backward_passes_per_step=passes
    )
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    hvd.broadcast_optimizer_state(optimizer, root_rank=0)
    sampler = hvd.elastic.ElasticSampler(dataset())
    return hvd.elastic.TorchState(
        model, optimizer, scheduler=scheduler, sampler=sampler, epoch=0, step=0, **values
    )


def loader_for(state, **options):
    return DataLoader(
        dataset(), BATCH, sampler=state.sampler, num_workers=1, multiprocessing_context="fork",
        **options,
    )  # fmt: skip


def shared_files():
    """Count the files of shared memory that this process maps."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return len({line.split()[4] for line in lines if "memfd:" in line})


# ---- A job that shrinks and grows ----


def change_workers(state):
    """Let the replacement of the killed rank in at step 7, and have a rank leave at step 10."""
    while state.step == 7 and hvd.size() < 3:
        Path("closed").unlink(missing_ok=True)
        state.check_host_updates()
    if state.step == 10 and hvd.rank() == 1 and is_first_time("left"):
        Path("closed").touch()
        os.kill(os.getpid(), signal.SIGTERM)
    while state.step == 10 and hvd.size() == 3:
        state.check_host_updates()


def shrink_and_grow(device):
    torch.manual_seed(0 if not Path("killed").exists() else 1)
    model = make(hvd.SyncBatchNorm(2048))
    if Path("killed").exists():  # A newcomer may have made other optimizers than the survivors.
        hvd.DistributedOptimizer(torch.optim.SGD(make().parameters(), lr=1))
    state = state_for(model, device, batches=[])
    loader = loader_for(state, persistent_workers=True)
    state.register_reset_callbacks([lambda: report("reset", size=hvd.size())])

    def fail_in_the_pass(gradient):
        if state.step == 3 and hvd.rank() == 0 and not Path("killed").exists():
            Path("closed").touch()
            die_once("killed")

    @hvd.elastic.run
    def train(state):
        for state.epoch in range(state.epoch, EPOCHS):  # noqa: B020
            state.sampler.set_epoch(state.epoch)
            for number, (indices, inputs) in enumerate(loader):
                change_workers(state)
                hidden = model[0](inputs.to(device))
                hidden.register_hook(fail_in_the_pass)
                (model[1:](hidden) - inputs.to(device)[:, :2]).square().mean().backward()
                state.optimizer.step()
                state.optimizer.zero_grad()
                state.scheduler.step()
                state.batches.append((state.epoch, hvd.allgather_object(indices.tolist())))
                state.sampler.record_batch(number, BATCH)
                state.step += 1
                copied = hvd.counters().zero_copy_bytes
                report("step", step=state.step, zero_copy_bytes=copied, files=shared_files())
                if state.step % 2 == 0 and state.step < 10:
                    state.commit()

    train(state)
    weights = {name: x.cpu() for name, x in model.state_dict().items()}
    torch.save((weights, state.batches), f"result{hvd.rank()}")


def check_samples(batches):
    for epoch in range(EPOCHS):
        steps = [step for at, step in batches if at == epoch]
        trained = [index for step in steps for batch in step for index in batch]
        assert set(trained) == set(range(SAMPLES))
        assert len(trained) - SAMPLES < len(steps[-1])


def reference_weights(batches):
    """Train in this process, on each step's joined batch."""
    torch.manual_seed(0)
    model, (_, inputs) = make(nn.BatchNorm1d(2048)), dataset().tensors
    optimizer, scheduler = optimizer_for(model)
    for _, step in batches:
        optimizer.zero_grad()
        loss_of(model, inputs[[index for batch in step for index in batch]]).backward()
        optimizer.step()
        scheduler.step()
    return model.state_dict()


def check_shrinking_and_growing(folder, device, env=None):
    command = [sys.executable, __file__, "shrink_and_grow", device]
    with ElasticJob(["-n", 3, "--min-np", 2], command, folder, env) as job:
        assert job.wait() == 0
    (weights, batches), (others, _) = (torch.load(folder / f"result{rank}") for rank in (0, 1))
    assert [len(step) for _, step in batches] == [3] * 2 + [2] * 5 + [3] * 3 + [2] * 6
    check_samples(batches)
    torch.testing.assert_close(weights, others, rtol=0, atol=0)
    torch.testing.assert_close(weights, dict(reference_weights(batches)), rtol=1e-7, atol=1e-9)
    # The kill has cost the step since the last commit, and SIGTERM none.
    steps = job.found("step", worker=2)
    assert [x.step for x in steps if x.step > 3] == list(range(4, 17))
    assert [x.size for x in job.found("reset", worker=2)] == [2, 3, 2]
    assert steps[-1].files == steps[1].files
    return steps


# ---- A job whose killed ranks are replaced ----


@hvd.elastic.run
def train_with_dropout(state, device, deaths):
    """Commits come between the two passes of a step too."""
    loader = loader_for(state)
    while state.epoch < 2:
        for number, (_, inputs) in enumerate(loader):
            if deaths.get(state.step) == hvd.rank():
                die_once(f"killed at {state.step}")
            if deaths and state.step == 9 and is_first_time(f"interrupted {hvd.rank()}"):
                raise hvd.elastic.HostsUpdatedInterrupt
            loss_of(state.model, inputs.to(device)).backward()
            state.sampler.record_batch(number, BATCH)
            state.step += 1
            if state.step % 2 == 0:
                state.optimizer.step()
                state.optimizer.zero_grad()
                state.scheduler.step()
            if state.step % 3 == 0:
                state.commit()
        state.epoch += 1
        state.sampler.set_epoch(state.epoch)
    tensors = state.model.state_dict().values()
    digest = hashlib.sha256(b"".join(x.cpu().numpy().tobytes() for x in tensors))
    return hvd.allgather_object(digest.hexdigest())


def replace(device, deaths):
    try:
        torch.distributed.init_process_group("rondel")
    except hvd.RondelError as error:
        report("refusal", message=str(error))
    results = []
    for chosen in ({}, deaths):
        torch.manual_seed(hvd.rank())
        state = state_for(make(nn.BatchNorm1d(2048), nn.Dropout()), device, passes=2)
        results.append(train_with_dropout(state, device, chosen))
    report("results", undisturbed=results[0], disturbed=results[1])


def check_same_bits(folder, device, deaths, env=None):
    """`deaths` has the rank that dies once the job has made so many backward passes."""
    pairs = [f"{step}:{rank}" for step, rank in deaths.items()]
    command = [sys.executable, __file__, "replace", device, *pairs]
    with ElasticJob(["-n", 2, "--min-np", 2, "--max-failures", 9], command, folder, env) as job:
        assert job.wait() == 0
    assert len(list(folder.glob("killed at *"))) == len(deaths)
    assert "cannot use Rondel in an elastic job" in job.found("refusal")[0].message
    first, second = job.found("results")
    assert first.undisturbed == first.disturbed == second.undisturbed == second.disturbed
    assert len(set(first.disturbed)) == 2  # The ranks' batch norms have their own statistics.


if __name__ == "__main__":
    torch.set_num_threads(1)
    hvd.init()
    if sys.argv[2] == "cuda":
        gpu_job.use_gpu(int(os.environ["LOCAL_RANK"]))
    if sys.argv[1] == "replace":
        replace(sys.argv[2], dict(map(int, pair.split(":")) for pair in sys.argv[3:]))
    else:
        shrink_and_grow(sys.argv[2])
