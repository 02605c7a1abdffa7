"""Tests Hugging Face's Trainer, accelerate and Lightning, unmodified, under a take-over.

Each rank draws its own weights and sees its own rows, so without an exchange of gradients they
could end neither with the same weights nor with those of one process on the joined batch.
"""

import json
import sys
from pathlib import Path

import pytest
import torch
from joined_batch import ROWS, STEPS, batches, check, network, saved, train, weights

PRELUDE = """
    import os
    import torch
    from joined_batch import ROWS, batches, loss_of, network, optimizer_for, save
    from torch.utils.data import DataLoader

    model = network(seed=int(os.environ["RANK"]))
    rows = batches().flatten(0, 1)
"""

TRAINER = """
    from transformers import Trainer, TrainingArguments

    class Scored(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model
            self.seen = []

        def forward(self, batch):
            self.seen.append(batch)
            return {"loss": loss_of(self.model, batch)}

    arguments = TrainingArguments(
        "output", per_device_train_batch_size=ROWS // 2, num_train_epochs=1, max_grad_norm=0,
        lr_scheduler_type="constant", dataloader_num_workers=1, save_strategy="no",
    )
    scored = Scored()
    data = [{"batch": row} for row in rows]
    Trainer(scored, arguments, train_dataset=data, optimizers=(optimizer_for(scored), None)).train()
    save(model)
    torch.save(torch.stack(scored.seen), f"seen-{os.environ['RANK']}.pt")
"""

ACCELERATE = """
    from accelerate import Accelerator

    accelerator = Accelerator()
    loader = DataLoader(rows, ROWS // 2)
    model, optimizer, loader = accelerator.prepare(model, optimizer_for(model), loader)
    for batch, whole in zip(loader, batches(), strict=True):
        optimizer.zero_grad()
        accelerator.backward(loss_of(model, batch))
        optimizer.step()
        assert accelerator.gather(batch).equal(whole)
    save(model)
    accelerator.end_training()
"""

LIGHTNING = """
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            self.log("rank", float(self.global_rank), sync_dist=True)
            return loss_of(self.model, batch)

        def configure_optimizers(self):
            return optimizer_for(self)

    sampler = torch.utils.data.DistributedSampler(rows, 2, int(os.environ["RANK"]), shuffle=False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, logger=False)
    trainer.fit(Module(), DataLoader(rows, ROWS // 2, sampler=sampler))
    assert trainer.callback_metrics["rank"] == 0.5
    save(model)
"""


def run(take_over, script, via=(), **env):
    job = take_over(2, PRELUDE + script, env=env, via=via)
    assert job.returncode == 0
    assert job.stderr.count("rondel: ") == job.stderr.count("rondel: taking over") == 1


def test_trainer(take_over, tmp_path):
    run(take_over, TRAINER, RONDEL_TIMELINE="trace.json")
    seen = [torch.load(tmp_path / f"seen-{rank}.pt") for rank in range(2)]
    joined = torch.cat(seen, 1)
    assert joined.shape[:2] == (STEPS, ROWS)
    assert joined.flatten(0, 1).unique(dim=0).equal(batches().flatten(0, 1).unique(dim=0))

    ranks = saved(tmp_path, 2)
    check(ranks, weights(train(network(), joined)))
    assert (ranks[0] - weights(train(network(), seen[0]))).abs().max() > 1e-3

    trace = json.loads((tmp_path / "trace.json").read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    whole = [event for event in events if event.get("args", {}).get("bytes") == ranks[0].nbytes]
    exchanges = sorted(event["pid"] for event in whole if event["name"] == "allreduce")
    assert exchanges == [0] * STEPS + [1] * STEPS


LAUNCH = [Path(sys.executable).with_name("accelerate"), "launch"]


@pytest.mark.parametrize(
    "via",
    [
        [],
        LAUNCH,
        ["-m", "accelerate.commands.launch", "--cpu", "--num_processes=2"],
        [*LAUNCH, "--multi_gpu", "--num_processes=2", "--main_process_port=0"],
    ],
    ids=["python", "launch", "as a module", "by way of torchrun"],
)
def test_accelerate(take_over, tmp_path, via):
    run(take_over, ACCELERATE, via)
    check(saved(tmp_path, 2))


def test_accelerate_launch_with_another_number_is_refused(take_over):
    job = take_over(1, "print('ran')", via=[*LAUNCH, "--num_processes=2"])
    assert (job.returncode, job.stdout) == (1, "")
    assert "is to start 2 processes, but rondel run has started 1" in job.stderr


def test_accelerates_state_alone_has_all_ranks(take_over):
    script = "import accelerate; print(accelerate.PartialState().num_processes)"
    assert take_over(2, script).stdout == "2\n2\n"


ON_APPLE = """
    import functools, os
    import torch

    torch.backends.mps.is_available = functools.cache(lambda: True)  # PyTorch does the same.
    from accelerate import PartialState
    from transformers import TrainingArguments

    device, state = TrainingArguments("output").device, PartialState()
    os.write(1, f"{device} {state.device} {state.num_processes}\\n".encode())
"""


@pytest.mark.parametrize(("env", "device"), [({}, "mps"), ({"ACCELERATE_USE_CPU": "true"}, "cpu")])
def test_with_an_apple_gpu_the_ranks_are_one_job_on_it(take_over, env, device):
    job = take_over(2, ON_APPLE, env=env)
    assert job.stdout.replace(":0", "") == f"{device} {device} 2\n" * 2


def test_lightning(take_over, tmp_path):
    run(take_over, LIGHTNING)
    check(saved(tmp_path, 2))


def test_lightning_on_one_device_is_refused(take_over):
    job = take_over(2, PRELUDE + LIGHTNING.replace("devices=2", "devices=1"))
    assert job.returncode != 0 and "so each rank would train alone" in job.stderr
