"""Tell the peers at once why this rank fails, and keep its exit handlers and its exit status.

The engine learns of a failing exit when exit() is called. What is here must happen sooner: before
Python joins threads that may be in a call, runs its exit handlers, and lets mpi4py finalize MPI.
"""

import atexit
import functools
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, ModuleType, TracebackType
from typing import Any, NoReturn

from rondel import _core
from rondel._lifecycle.interrupts import in_main_thread

# The thread that runs the exit handlers takes this, and never releases it.
handlers_lock = threading.RLock()


class Failure:
    has_peers = False  # Whether other processes may be waiting for this one.


# These are the handlers that at_exit() has been given in this process.
handlers: list[Callable[[], None]] = []


def forget_parents_job() -> None:
    handlers.clear()
    Failure.has_peers = False


os.register_at_fork(after_in_child=forget_parents_job)


def run_handler(handler: Callable[[], None]) -> None:
    if handler in handlers:
        handlers.remove(handler)
        handler()


def at_exit(handler: Callable[[], None]) -> None:
    """Run the handler once as this process exits, even if multiprocessing has forked it."""
    if handler not in handlers:
        handlers.append(handler)
        atexit.register(run_handler, handler)


def flush_output() -> None:
    for file in (sys.stdout, sys.stderr):
        with suppress(Exception):
            file.flush()


def exit_without_threads(status: int, seconds: int) -> None:
    """Exit although threads are stuck, for which Python and so the job would wait for ever."""
    if not handlers_lock.acquire(blocking=False):
        return
    others = set(threading.enumerate()) - {threading.main_thread()}
    names = ", ".join(sorted(thread.name for thread in others if not thread.daemon))
    if not names:
        handlers_lock.release()
        return
    with suppress(Exception):
        sys.stderr.write(
            f"rondel: error: gave up (RONDEL_SHUTDOWN_SECONDS): the exit with status {status} "
            f"has waited {seconds} s for these threads: {names}\n"
        )
    atexit._run_exitfuncs()
    flush_output()
    _core.exit(status)


def limit_wait_for_threads(status: int) -> None:
    seconds = int(os.environ.get("RONDEL_SHUTDOWN_SECONDS") or 60)
    timer = threading.Timer(seconds, exit_without_threads, (status, seconds))
    timer.daemon = True
    atexit.register(handlers_lock.acquire)
    timer.start()


def report_failure(status: int, reason: str) -> None:
    if _core.forked():
        return
    flush_output()  # The cause is then printed before the peers' errors.
    with suppress(ValueError, _core.RondelError):  # The engine may have shut down.
        _core.abort(reason.encode(errors="backslashreplace"))
    _core.announce_exit(status)
    if not Failure.has_peers:
        return
    # mpi4py would wait for the peers in MPI_Finalize, or kill them with MPI_Abort.
    if "mpi4py.MPI" in sys.modules:
        _core.skip_finalizers(status)
    with suppress(ValueError, RuntimeError):  # The setting may be bad, or no thread can start.
        limit_wait_for_threads(status)


def ends_the_program(error: BaseException) -> bool:
    """An interactive prompt survives an error, and libraries call the hook only to print one."""
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    return not interactive and getattr(sys, "last_value", None) is error


def summary_of(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def is_childs_main(frame: FrameType) -> bool:
    """Whether this is where multiprocessing runs a child's function, and catches what it raises."""
    module = frame.f_globals.get("__name__")
    return (module, frame.f_code.co_name) == ("multiprocessing.process", "_bootstrap")


def watch_exceptions() -> None:
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            show(kind, error, trace)
        finally:
            if ends_the_program(error):
                status = 128 + signal.SIGINT if kind is KeyboardInterrupt else 1
                report_failure(status, summary_of(error))

    sys.excepthook = hook


def on_system_exit(code: object, cause: BaseException | None) -> None:
    if not isinstance(code, int | None):
        report_failure(1, f"it exited saying: {code}")
    elif code and code % 256:
        after = f" after {summary_of(cause)}" if cause else ""
        report_failure(code % 256, f"it exited with status {int(code)}{after}")


def watch_system_exit() -> None:
    """Detect an uncaught SystemExit, for which Python has no hook.

    Only the interpreter reads the exception's `code` with no frame on the stack, or in a child
    multiprocessing does. A built-in class refuses new attributes, so the descriptor of `code` is
    replaced in the class's dictionary.
    """
    attributes: dict[str, Any] = gc.get_referents(SystemExit.__dict__)[0]
    member = attributes["code"]

    def read(error: SystemExit) -> object:
        code = member.__get__(error)
        reader = sys._getframe().f_back
        if in_main_thread() and (reader is None or is_childs_main(reader)):
            with suppress(Exception):  # An error here would change the exit status.
                # torch.multiprocessing catches a child's exception, and then calls sys.exit(1).
                on_system_exit(code, error.__context__ if reader else None)
        return code

    attributes["code"] = property(read, member.__set__, member.__delete__, member.__doc__)
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def make_sys_exit_raise_an_instance() -> None:
    """Before Python 3.12, sys.exit() makes a SystemExit object only if the exception is caught."""
    original_exit = sys.exit

    @functools.wraps(original_exit)
    def catching_exit(status: str | int | None = None, /) -> NoReturn:
        try:
            original_exit(status)
        except SystemExit as error:
            raise error

    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # This does not load a lazy module.
            names.update(
                {name: catching_exit for name, x in names.copy().items() if x is original_exit}
            )


@functools.cache
def watch() -> None:
    """Install the hooks. Call this before starting MPI."""
    watch_exceptions()
    watch_system_exit()
    if sys.version_info < (3, 12):
        make_sys_exit_raise_an_instance()
    if "mpi4py.MPI" in sys.modules:
        _core.stop_before_finalizers()
