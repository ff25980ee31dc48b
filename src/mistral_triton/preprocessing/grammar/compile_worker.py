"""A process that compiles grammars, and that the kernel ends if one takes too long."""

import resource
import signal
import sys
from multiprocessing.connection import Connection

from llguidance import LLMatcher

_MEMORY_BYTES = 2 << 30


def main(connection: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    while True:
        try:
            grammar, seconds = connection.recv()
        except EOFError:
            return
        signal.setitimer(signal.ITIMER_REAL, seconds)
        error = LLMatcher.validate_grammar(grammar)
        signal.setitimer(signal.ITIMER_REAL, 0)
        connection.send(error)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
