"""The stand-in must be able to show the faults that the other tests look for."""

JOB = """
import gpu_job, pytest, torch

device = gpu_job.use_gpu(0)
values = torch.zeros(4, device=device)
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with gpu_job.held_stream():
    values.add_(1)
    with torch.cuda.stream(side):
        assert values.tolist() == [0] * 4
assert values.tolist() == [1] * 4

gpu_job.GATE_SECONDS = 0.1
with pytest.raises(AssertionError, match="the host waited"), gpu_job.held_stream():
    values.tolist()

assert gpu_job.gpus_with_context() == [1]
torch.ones(1, device="cuda:0")
assert gpu_job.gpus_with_context() == [0, 1]
"""


def test_it_shows_a_missing_order_a_host_wait_and_a_stray_context(on_standin):
    assert on_standin(1, "-c", JOB).returncode == 0
