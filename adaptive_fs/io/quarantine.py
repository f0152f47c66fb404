"""Guards against mdtraj's C readers.

They print to both streams. On corrupt content the XTC decoder also writes outside its buffers, and
may then crash, spin for ever, or spoil whatever the process does next.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn, TypeVar

from adaptive_fs.io.frames import Unsound

Chunk = TypeVar("Chunk")
# Of processor time, so that a slow disk does not count. A chunk takes about a second at most.
_MOST_SECONDS_FOR_A_CHUNK = 15


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)


@contextmanager
def without_c_output() -> Iterator[None]:
    """Keep the readers' chatter out of JSON and one-line errors."""
    _flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with Path(os.devnull).open("wb") as nowhere:
            for descriptor in saved:
                os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        _flush()
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)


def _send(chunks: Iterator[Chunk], connection: Connection) -> NoReturn:
    try:
        try:
            faulthandler.disable()  # a crash here is expected, and is reported by the parent
            signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS_FOR_A_CHUNK)
            with without_c_output():
                for chunk in chunks:
                    connection.send(chunk)
                    signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS_FOR_A_CHUNK)
            connection.send(None)
        except Exception as fault:
            connection.send(fault)
    finally:
        os._exit(0)


def apart(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Run a generator that has not begun in a forked process, and raise ``Unsound`` if that dies.

    The generator must only decode: locks and thread pools do not survive a fork.
    """
    ours, theirs = Pipe(duplex=False)
    _flush()  # or the child would print it all again
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        ours.close()
        _send(chunks, theirs)
    theirs.close()
    try:
        while True:
            try:
                message = ours.recv()
            except Exception:  # it died, or sent nonsense
                raise Unsound("is corrupt") from None
            if message is None:
                return
            if isinstance(message, Exception):
                raise message
            yield message
    finally:
        ours.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
