"""Compile a grammar before the engine sees it.

A schema can make llguidance run for minutes or overflow its stack, and a thread can be neither
stopped nor survived. So each compile runs in a worker process.
"""

import subprocess
import sys
import time
from multiprocessing import Pipe
from pathlib import Path

from mistral_triton import limits
from mistral_triton.errors import RequestError

_WORKER = Path(__file__).with_name("compile_worker.py")
_MOST_IDLE_WORKERS = 2


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", _WORKER, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stderr=subprocess.DEVNULL,
            )

    def close(self) -> None:
        self.connection.close()
        self.process.wait()


class Compiler:
    def __init__(self) -> None:
        self._idle = [_Worker()]

    def error_in(self, grammar: str, deadline: float) -> str:
        """llguidance's complaint, or an empty string."""
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = _Worker()
        try:
            worker.connection.send((grammar, max(deadline - time.monotonic(), 1e-6)))
            error: str = worker.connection.recv()
        except (EOFError, ConnectionError):
            worker.close()
            raise RequestError(
                f"The limit on a grammar's compile time is {limits.COMPILE_SECONDS} s, and on its "
                "memory 2 GB. Simplify the schemas, or do not make them strict."
            ) from None
        if len(self._idle) < _MOST_IDLE_WORKERS:
            self._idle.append(worker)
        else:
            worker.close()
        return error

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
