"""The cases of test_spawn.py. One process runs them all and forks their ranks, which saves time."""

import os
import re
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from events import wait_until
from joined_batch import batches, check, network, optimizer_for, save, saved, train

import rondel.torch as hvd
import rondel.torch.distributed

SHORT_LIMIT = {"RONDEL_START_SECONDS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start(work, size, *arguments, method="fork"):
    mp.start_processes(work, (size, *arguments), size, start_method=method)


def join(rank, size, init_method, backend="rondel"):
    dist.init_process_group(backend, init_method, rank=rank, world_size=size)


def listening_addresses():
    """List those of this process's TCP sockets, as /proc writes them."""
    own = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            own.add(os.readlink(descriptor))
    tables = "".join(path.read_text() for path in Path("/proc/self/net").glob("tcp*"))
    rows = [line.split() for line in tables.splitlines()]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}


def train_share(rank, size):
    model = torch.nn.parallel.DistributedDataParallel(network(seed=rank))
    save(train(model, batches().chunk(size, 1)[rank]), rank)


def check_weights(size):
    check(saved(Path(), size))
    for path in Path().glob("weights-*"):
        path.unlink()


# ---- Training ----


def train_twice(rank, size, init_method):
    """The second time, the ranks have other numbers, but rank 0 stays."""
    for time, number in enumerate([rank, rank and size - rank]):
        if init_method == "store":
            store = dist.FileStore(f"store-{time}", size)
            dist.init_process_group("rondel", store=store, rank=number, world_size=size)
        elif init_method and init_method.endswith("?"):
            dist.init_process_group("rondel", f"{init_method}rank={number}&world_size={size}")
        else:
            join(number, size, init_method)
        assert (dist.get_rank(), hvd.rank()) == (number, number)
        assert listening_addresses() <= {"0100007F"}
        train_share(number, size)
        total = torch.ones(1)
        dist.all_reduce(total, group=dist.new_group(backend="gloo"))
        assert total == size
        dist.destroy_process_group()


def case_every_init_method():
    tcp = f"tcp://127.0.0.1:{free_port()}"
    for init_method in (tcp, f"{tcp}?", f"file://{Path('file').absolute()}", "store", None):
        start(train_twice, 4, init_method)
        check_weights(4)
    with patch.dict(os.environ, MASTER_ADDR="localhost", MASTER_PORT=str(free_port())):
        start(train_twice, 2, "env://")
    check_weights(2)


def pass_only_the_rank(rank, size):
    dist.init_process_group("rondel", rank=rank)
    train_share(rank, size)


def case_the_size_may_be_in_the_environment():
    master = {"MASTER_ADDR": "localhost", "MASTER_PORT": str(free_port())}
    with patch.dict(os.environ, master, WORLD_SIZE="2"):
        start(pass_only_the_rank, 2)
    check_weights(2)


def case_spawn():
    start(train_twice, 2, f"tcp://127.0.0.1:{free_port()}", method="spawn")
    check_weights(2)


def beside_gloo(rank, size, init_method):
    join(rank, size, init_method, "gloo")
    hvd.init()
    model = network()
    optimizer = hvd.DistributedOptimizer(optimizer_for(model), model.named_parameters())
    save(train(model, batches().chunk(size, 1)[rank], optimizer), rank)
    total = torch.ones(1)
    dist.all_reduce(total, group=dist.new_group(backend="rondel"))
    assert total == size


def case_init_finds_the_default_groups_ranks():
    start(beside_gloo, 2, f"file://{Path('gloo').absolute()}")
    check_weights(2)


def keep_engine(rank, size, init_method):
    join(rank, size, init_method)
    hvd.init()
    first = hvd.add_process_set([0])
    dist.destroy_process_group()
    dist.init_process_group("rondel")
    assert first.process_set_id is not None
    train_share(rank, size)


def case_an_engine_that_init_has_asked_for_outlives_the_group():
    start(keep_engine, 2, f"tcp://127.0.0.1:{free_port()}")
    check_weights(2)


# ---- Endings ----


def fail(rank, size, init_method):
    join(rank, size, init_method)
    if rank == 2:
        raise KeyError("no data")
    try:
        dist.barrier()
    except RuntimeError as error:
        Path(f"error-{rank}").write_text(str(error))
        raise


def check_failure(method):
    with pytest.raises(mp.ProcessRaisedException, match=r'raise KeyError."no data"') as caught:
        start(fail, 3, f"tcp://127.0.0.1:{free_port()}", method=method)
    assert caught.value.error_index == 2
    for rank in (0, 1):
        assert re.search("rank 2 aborted.*KeyError: 'no data'", Path(f"error-{rank}").read_text())


def case_a_forked_rank_keeps_its_traceback():
    check_failure("fork")


def case_a_spawned_rank_keeps_its_traceback():
    check_failure("spawn")


def leave_early(rank, size):
    dist.init_process_group("rondel", rank=rank, world_size=size)
    if rank == 0:
        return
    wait_until(lambda: rondel.torch.distributed._early_exit.has_exited(0))
    value = torch.tensor([rank])
    dist.send(value, 2) if rank == 1 else dist.recv(value, 1)
    assert value == 1


def case_a_forked_rank_may_finish_early():
    with tempfile.TemporaryDirectory() as folder, patch("tempfile.tempdir", folder):
        start(leave_early, 3)
        assert not list(Path(folder).glob("rondel*"))


# ---- Start-up that cannot succeed ----


def case_a_wrong_address():
    with socket.socket() as closed, patch.dict(os.environ, SHORT_LIMIT):
        closed.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(RuntimeError, match=f"START_SECONDS.*{where} is out of reach.*refused"):
            join(1, 2, f"tcp://{where}")


def find_port_taken(rank, size, init_method):
    with pytest.raises(
        RuntimeError, match=["listen on port.*in use", "does not answer|lost"][rank]
    ):
        join(rank, size, init_method)


def case_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as other, patch.dict(os.environ, SHORT_LIMIT):
        start(find_port_taken, 2, f"tcp://127.0.0.1:{other.getsockname()[1]}")


def interrupt(rank, size, path):
    def once_waiting():
        wait_until(lambda: path.exists() and b"hello" in path.read_bytes())
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=once_waiting).start()
        join(0, 2, f"file://{path}")
    Path("was-interrupted").touch()


def case_ctrl_c_ends_the_wait():
    start(interrupt, 1, Path("interrupted").absolute())
    assert Path("was-interrupted").exists()


def bad_setting(rank, size, init_method):
    if rank == 1:
        os.environ["RONDEL_SHM"] = "perhaps"
    with pytest.raises((RuntimeError, ValueError), match='RONDEL_SHM is "perhaps"'):
        join(rank, size, init_method)


def case_a_rank_that_cannot_start_tells_the_others():
    start(bad_setting, 2, f"file://{Path('setting').absolute()}")


def case_no_process_of_several_becomes_a_world_of_one():
    launched = {"RANK": "1", "WORLD_SIZE": "2"}
    for cause, variables, arguments in [
        ("does not know where rank 0 is", launched, {}),
        ("but this process is rank 1 of 2", launched, {"rank": 0, "world_size": 1}),
        ("has no place among them", {"LOCAL_RANK": "1", "WORLD_SIZE": "2"}, {}),
        ("RONDEL_RENDEZVOUS", {}, {"rank": 1, "world_size": 2}),
        ("world_size=2, but no rank", {}, {"world_size": 2}),
        ("size 2 has no rank 2", {}, {"rank": 2, "world_size": 2}),
        ("MASTER_PORT needs a port", launched | {"MASTER_ADDR": "::1", "MASTER_PORT": "x"}, {}),
    ]:
        with patch.dict(os.environ, variables), pytest.raises(Exception, match=cause):
            dist.init_process_group("rondel", **arguments)
        assert not dist.is_initialized() and not hvd.is_initialized()


def forget_the_numbers(rank, size):
    if rank:
        with pytest.raises(ValueError, match=r"process 1 of several.*pass rank and size"):
            hvd.init()
        with pytest.raises(ValueError, match=r"process 1 of several.*pass rank and world_size"):
            dist.init_process_group("rondel")
    hvd.init(rank=0, size=1)
    assert hvd.size() == 1


def case_children_run_alone_only_if_they_ask_to():
    start(forget_the_numbers, 2)


if __name__ == "__main__":
    torch.set_num_threads(1)
    optimizer_for(network())  # This imports much, which the forked ranks then have.
    for name in sys.argv[1:]:
        globals()[f"case_{name}"]()
        print(name, flush=True)
