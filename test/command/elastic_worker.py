"""A worker that speaks the supervisor's protocol in place of the engine, and so starts at once.

It reports progress in each generation, waits for that to end, and exits with 0 on SIGUSR1.
"""

import json
import os
import signal
import socket
import sys
import threading
import time

SIGNALS = [signal.SIGTERM, signal.SIGUSR1]

number, _, path = os.environ["_RONDEL_SUPERVISOR"].partition(":")
link = socket.socket(socket.AF_UNIX)


def send(line):
    link.sendall(f"{line}\n".encode())


def report(kind, **fields):
    own = {"kind": kind, "pid": os.getpid(), "worker": int(number), "agent": os.getppid()}
    own["slot"] = int(os.environ["LOCAL_RANK"])
    os.write(1, f"event: {json.dumps(own | fields)}\n".encode())


def keep_alive():
    while True:
        send("alive")
        time.sleep(0.25)


def take_signals():
    """A handler would not run if its signal came just before the main thread's next read."""
    while signal.sigwait(SIGNALS) == signal.SIGTERM:
        send("leaving")
    os._exit(0)


def main(on_disk="0"):
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A script may have ignored it.
    link.connect(path)
    send(f"hello 1 {number}\nready")
    for task in (keep_alive, take_signals):
        threading.Thread(target=task, daemon=True).start()
    generation = rank = size = text = None
    for line in link.makefile(encoding="utf-8"):
        match line.rstrip("\n").split(" "):
            case ["start", generation, rank, size, _, *words]:
                text = " ".join(words)
                send(f"data {generation} {int(rank):02x}")
            case ["data", current, result] if current == generation:
                assert bytes.fromhex(result) == bytes(range(int(size)))
                send(f"started {generation}\ncommitted {generation} 9 {on_disk}")
                report("up", generation=int(generation), rank=int(rank), size=int(size), why=text)
            case ["change" | "end", current, *_] if current == generation:
                generation = None
                send("ready")
            case ["dismiss", *words]:
                return report("dismissed", why=" ".join(words))
            case ["refuse", *words]:
                return " ".join(words)
    return "the supervisor has gone"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
