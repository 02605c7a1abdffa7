"""Strike an elastic job of three ranks with seeded faults, and check each recovery.

    soak.py FOLDER SEED SILENCE_SECONDS FAULT...

A fault is a method of Soak, and NAME:N stands for N of them. They come in a random order. Inside
two-hosts.sh, rank 2 is on the second host. The worker in slot 1 is spared, to show any leak.
"""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from elastic_jobs import ElasticJob

RANKS = 3
WORKER = Path(__file__).with_name("soak_worker.py")
ALLOWED_GROWTH = {"kib": 2048, "threads": 1, "descriptors": 1, "mappings": 12}
# Each of these cuts the link, and the one beside it mends that.
CUTS = [
    ("ip -n h2 link set eth0 down", "ip -n h2 link set eth0 up"),
    ("tc -n h2 qdisc add dev eth0 root pfifo limit 0", "tc -n h2 qdisc del dev eth0 root"),
]


class Soak:
    def __init__(self, job, folder, seed):
        self.job, self.folder, self.random = job, folder, random.Random(seed)
        self.struck = set()  # the numbers of workers, since a long soak reuses pids
        self.tally = Counter()
        self.mark, self.members = 0, []

    def await_recovery(self, size=RANKS):
        """Wait until a generation has run that is new, of this size, and free of victims."""
        by_generation = defaultdict(list)
        last = self.members[0].generation if self.members else 0
        for event in self.job.follow(self.mark, f"generation of {size} ranks"):
            assert event.kind != "wrong", event.text
            if event.kind == "running" and event.size == size and event.generation > last:
                members = by_generation[event.generation]
                members.append(event)
                if len(members) == size and self.struck.isdisjoint(x.worker for x in members):
                    self.members = sorted(members, key=lambda event: event.rank)
                    return

    def victims(self):
        return self.random.sample([self.members[0], self.members[2]], 2)

    def order(self, victim, point, number=0, command=()):
        draft = self.folder / "draft"
        draft.write_text(json.dumps({"point": point, "signal": number, "command": command}))
        draft.rename(self.folder / f"order-{victim.pid}")

    def strike(self, victim, number, point=None):
        point = point or self.random.choice(["any time", "transfer", "commit"])
        self.tally.update([number.name, point, f"rank {victim.rank}"])
        self.struck.add(victim.worker)
        if point == "any time":
            self.job.signal(victim.pid, number)
        else:
            self.order(victim, point, number)

    # ---- The faults ----

    def kill(self):
        self.strike(self.victims()[0], signal.SIGKILL)

    def freeze(self):
        self.strike(self.victims()[0], signal.SIGSTOP)

    def kill_two(self):
        for victim in self.victims():
            self.strike(victim, signal.SIGKILL, "any time")

    def kill_and_freeze(self):
        for victim, number in zip(self.victims(), (signal.SIGKILL, signal.SIGSTOP), strict=True):
            self.strike(victim, number, "any time")

    def kill_in_sync(self, number=signal.SIGKILL):
        first, second = self.victims()
        self.strike(second, number, "recovery")
        self.strike(first, signal.SIGKILL)

    def freeze_in_sync(self):
        self.kill_in_sync(signal.SIGSTOP)

    def kill_in_start_up(self):
        """The delay is the fault's input, and any will do."""
        first, second = self.victims()
        self.strike(first, signal.SIGKILL, "any time")
        time.sleep(self.random.uniform(0, 0.05))
        self.strike(second, signal.SIGKILL, "any time")

    def terminate(self):
        self.strike(self.victims()[0], signal.SIGTERM, "any time")

    def cut(self, point=None):
        cut, mend = self.random.choice(CUTS)
        point = point or self.random.choice(["transfer", "commit"])
        self.tally.update(["cut link", point])
        self.order(self.members[1], point, command=cut.split())
        if point == "recovery":
            self.strike(self.members[0], signal.SIGKILL, "any time")
        self.job.wait_for("struck", after=self.mark)
        self.job.wait_for_line("h2.* set aside", after=self.mark)
        self.struck.add(self.members[2].worker)
        subprocess.run(mend.split(), check=True)

    def cut_in_sync(self):
        self.cut("recovery")

    def freeze_host(self):
        """The supervisor loses the host too, as when its only link is cut."""
        self.tally.update(["frozen host"])
        os.kill(self.members[2].agent, signal.SIGSTOP)
        self.strike(self.members[2], signal.SIGSTOP, "any time")

    # ---- The run ----

    def run(self, faults):
        self.random.shuffle(faults)
        self.await_recovery()
        for fault in faults:
            self.mark = self.job.mark()
            getattr(self, fault)()
            self.await_recovery()
        (self.folder / "finish").touch()
        assert self.job.wait() == 0

    def check_states(self):
        """All ranks of a generation start from one state, and no commit is ever undone."""
        assert not self.job.found("wrong")
        states = defaultdict(set)
        for event in self.job.found("synced"):
            states[event.generation].add((event.step, event.weights))
        assert all(len(found) == 1 for found in states.values()), states
        for event in self.job.found("running"):
            later = [min(states[number])[0] for number in states if number > event.generation]
            assert event.step <= min(later, default=event.step), event.text

    def check_causes(self):
        """No worker has crashed or given up because of another's fault."""
        for line in self.job.lines():
            assert "exited with status" not in line, line
            assert line.count("died of signal") == line.count("died of signal 9 "), line

    def check_usage(self):
        """Compare the least of the second quarter with the least of the last."""
        [(worker, _)] = Counter(x.worker for x in self.job.found("running")).most_common(1)
        runs = self.job.found("running", worker=worker, size=RANKS)
        quarter = max(len(runs) // 4, 1)
        figures = {"generations survived": runs[-1].generation - runs[0].generation}
        for name, allowed in ALLOWED_GROWTH.items():
            values = [getattr(event, name) for event in runs]
            figures[name] = min(values[quarter:][:quarter]), min(values[-quarter:])
            assert len(runs) < 20 or figures[name][1] <= figures[name][0] + allowed, (name, values)
        return figures


def main(folder, seed, silence, *kinds):
    counts = (kind.partition(":") for kind in kinds)
    faults = [name for name, _, count in counts for _ in range(int(count or 1))]
    options = ["-n", RANKS, "--min-np", 1, "--max-failures", 1000]
    options += ["--blacklist-cooldown-range", 0.2, 0.4]
    if "TWO_HOSTS_STAGE" in os.environ:
        options += ["-H", f"{socket.gethostname()}:2,h2:1"]
    settings = {"RONDEL_SILENCE_SECONDS": silence, "OPENBLAS_NUM_THREADS": "1"}
    with ElasticJob(options, [sys.executable, WORKER], folder, settings) as job:
        soak = Soak(job, Path(folder), seed)
        soak.run(faults)
        soak.check_states()
        soak.check_causes()
        figures = soak.check_usage()
    print("soak:", json.dumps({"faults": len(faults)} | figures | soak.tally))


if __name__ == "__main__":
    main(*sys.argv[1:])
