"""What a forked child may do with the objects that it inherits, which come without threads."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from edge_tta.errors import EdgeTTAError

Owner = TypeVar("Owner")

_actions: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def in_children(owner: Owner, action: Callable[[Owner], object]) -> None:
    """Call `action(owner)` in each process that is forked while `owner` lives."""
    _actions[owner] = action


def never_free(inherited: object) -> None:
    """Not even at exit. A destructor would wait for the parent's threads, or call its GPU."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class Lock:
    """A reentrant lock. In a child that can't use what it guards, taking it is an error."""

    def __init__(self, on_gpu: bool) -> None:
        self._lock, self._on_gpu, self._problem = threading.RLock(), on_gpu, ""
        in_children(self, Lock._inherit)

    def check(self) -> None:
        if self._problem:
            raise EdgeTTAError(
                f"This model was loaded before the process forked, and {self._problem}. Load it "
                "after the fork, or start processes with multiprocessing's spawn method."
            )

    def __enter__(self) -> None:
        self.check()
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _inherit(self) -> None:
        if self._on_gpu:
            self._problem = "a child can't use its parent's GPU"
        elif self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._problem = "another thread was using it then"


def _after_fork() -> None:
    for owner, action in list(_actions.items()):
        action(owner)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)
