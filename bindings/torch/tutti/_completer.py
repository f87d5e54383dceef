"""Threads that finish the work that nobody is waiting for."""

import contextlib
import logging
import sys
import threading
import weakref
from collections.abc import Callable, Sequence

from tutti import _core

MAX_AVAILABLE_THREADS = 2
_completers: "weakref.WeakSet[Completer]" = weakref.WeakSet()


class Completer:
    """Calls poll() on the owners of ended requests, for a team and its subteams.

    A user's callback may wait for another one, so a thread that runs one first makes sure that
    some other thread is available. There are no threads until something is asynchronous.
    """

    def __init__(self, team: _core.Team) -> None:
        self._queue = team.queue()
        self._changed = threading.Condition()
        self._threads: set[threading.Thread] = set()
        self._in_callbacks: set[threading.Thread] = set()
        _completers.add(self)

    def start(self) -> None:
        if not self._threads:
            with self._changed:
                self._keep_one_available()

    def run_callbacks(self, callbacks: Callable[[], None]) -> None:
        thread = threading.current_thread()
        if thread not in self._threads or thread in self._in_callbacks:
            return callbacks()
        with self._changed:
            self._in_callbacks.add(thread)
            with contextlib.suppress(RuntimeError):  # out of threads, or Python is exiting
                self._keep_one_available()
        try:
            callbacks()
        finally:
            with self._changed:
                self._in_callbacks.remove(thread)
                self._changed.notify_all()

    def drain(self) -> None:
        """Waits until no callback is running. Does nothing inside one."""
        if threading.current_thread() not in self._threads:
            with self._changed:
                self._changed.wait_for(lambda: not self._in_callbacks)

    def _available(self) -> int:
        return len(self._threads) - len(self._in_callbacks)

    def _keep_one_available(self) -> None:
        if self._available() == 0:
            thread = threading.Thread(target=self._serve, name="tutti-completer", daemon=True)
            thread.start()
            self._threads.add(thread)

    def _serve(self) -> None:
        while not self._retires(False):
            if (owner := self._queue.take()) is None:
                self._retires(True)
                return
            try:
                owner.poll()
            except Exception:
                logging.getLogger("tutti").exception("could not finish an operation")
            del owner

    def _retires(self, closed: bool) -> bool:
        with self._changed:
            if retires := closed or self._available() > MAX_AVAILABLE_THREADS:
                self._threads.remove(threading.current_thread())
            return retires


def end_at_exit(teams: Sequence[tuple[_core.Team, Callable[[], None]]]) -> None:
    """Calls each team's closing function. After an exception, pending work is not waited for.

    Then waits for their threads, which Python would otherwise kill in mid-call.
    """
    for team, close in reversed(teams):
        if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
            team.abort("the process is exiting with an exception")
        close()
    queues = [team.queue() for team, _ in teams if not team.is_inherited()]
    for completer in list(_completers):
        for thread in list(completer._threads) if completer._queue in queues else ():
            thread.join(1)
