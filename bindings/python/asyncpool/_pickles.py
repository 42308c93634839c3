"""Loads the pickles that the library writes."""

import operator
import pickle
from collections.abc import Callable, Iterator, MutableSequence
from itertools import chain, starmap
from typing import Any

from ._native import PICKLE_OUT, Handle, check_status, ffi, lib

_DATA, _LENGTH = operator.attrgetter("data"), operator.attrgetter("length")


def unpickle(into: MutableSequence[Any], write: Callable[..., int], *arguments: Handle) -> None:
    """Calls a function of the library that writes a pickle, and appends the items in it.

    A signal handler runs when a C call returns. So that it can neither lose items nor miss them,
    lazy iterators write, load and append them within a single C call.
    """
    written = ffi.new(PICKLE_OUT)
    statuses: list[int] = []
    # This iterator yields nothing, because append() returns None.
    writing: Iterator[Any] = filter(statuses.append, starmap(write, [(*arguments, written)]))
    buffers = map(ffi.buffer, map(_DATA, filter(_LENGTH, [written])), map(_LENGTH, [written]))
    try:
        # The library wrote every opcode; server data appears only in length-prefixed strings.
        into.extend(chain.from_iterable(map(pickle.loads, chain(writing, buffers))))
    finally:
        if written.length:
            lib.result_pickle_free(written)
    check_status(statuses[0])
