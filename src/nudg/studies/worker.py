"""A process of the local queue: it reads jobs from its parent, and answers each with one line."""

import os
import pickle
import signal
import sys
import threading
import time

from nudg.base.errors import Interrupted
from nudg.base.machine import keep_freed_memory


def _exit_with(parent: int) -> None:
    """An orphan would keep its run folders locked against the repeated command."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with, args=(int(sys.argv[1]),), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop, and sends SIGTERM.
    keep_freed_memory()
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # What a plugin prints must not pass for an answer, or for the parent's result.
    try:
        while True:
            job = pickle.load(sys.stdin.buffer)
            job()
            answers.write(b"done\n")
    except (EOFError, Interrupted):
        return


if __name__ == "__main__":
    main()
