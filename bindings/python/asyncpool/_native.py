"""Loads libasyncpool, and converts simple arguments and errors at the C boundary."""

import math
import operator
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import cffi

from ._errors import Error, ProgrammingError, make_error
from ._header import DECLARATIONS

Handle: TypeAlias = Any
"""A C pointer."""

_FILE_NAMES = {"darwin": "libasyncpool.dylib", "win32": "asyncpool.dll"}
_BUNDLED = Path(__file__).with_name(_FILE_NAMES.get(sys.platform, "libasyncpool.so"))
_MAX_MILLISECONDS = 2**32 - 1

ffi: Any = cffi.FFI()
ffi.cdef(DECLARATIONS)
lib: Any = ffi.dlopen(os.environ.get("ASYNCPOOL_LIBRARY") or str(_BUNDLED))
# cffi builds a function's types on first use, and a Ctrl-C during that would corrupt them.
for _function in dir(lib):
    getattr(lib, _function)
NULL: Handle = ffi.NULL
copy_string = ffi._backend.string
"""ffi.string() without its Python wrapper, in which a signal handler could run."""

# The types for ffi.new(). Given a string, it would parse that under a lock which Ctrl-C can leak.
CHARS = ffi.typeof("char[]")
STATEMENT_DETAILS = ffi.typeof("asyncpool_statement_details[]")
CONNECTION_OUT = ffi.typeof("asyncpool_connection **")
FUTURE_OUT = ffi.typeof("asyncpool_future **")
ID_OUT = ffi.typeof("uint64_t *")
LOG_ENTRY_OUT = ffi.typeof("asyncpool_log_entry *")
PASSWORD_CALLBACK = ffi.typeof("asyncpool_password_callback")
PICKLE_OUT = ffi.typeof("asyncpool_pickle *")
POOL_OUT = ffi.typeof("asyncpool **")
REPLY_OUT = ffi.typeof("asyncpool_reply *")
RESULT_OUT = ffi.typeof("asyncpool_result **")
ROWS_CALLBACK = ffi.typeof("asyncpool_rows_callback")
SIZE_OUT = ffi.typeof("size_t *")
STATEMENT_OUT = ffi.typeof("asyncpool_statement **")
STATS_OUT = ffi.typeof("asyncpool_stats *")
TRANSACTION_OUT = ffi.typeof("asyncpool_transaction **")


class Owned:
    """A C object that is freed with its last reference. Keep a reference while `pointer` is in use.

    ffi.gc() is unsuitable: the collector finalizes a cycle in any order, so a `__del__` could use a
    freed object. With this class it passes NULL, which the library rejects.
    """

    pointer: Handle = NULL  # Ctrl-C can interrupt __init__.
    dependency: object = None
    """What the C object refers to, such as a callback, and which must outlive it."""

    def __init__(self, pointer: Handle, free: Callable[[Handle], object]) -> None:
        self._free = free
        self.pointer = pointer

    def free(self, null: Handle = NULL) -> None:  # Globals may be None at exit.
        pointer, self.pointer = self.pointer, null
        if pointer:
            self._free(pointer)

    __del__ = free


def decode_c_string(pointer: Handle) -> str:
    """Decodes a string that the library returned."""
    return str(ffi.string(pointer), "utf-8", "replace")


def get_last_error(status: int) -> Error:
    """The error of this thread's last rejected call."""
    # Fetched and copied in one C call, because a rejected call in a signal handler would free the
    # text.
    message = next(map(copy_string, map(operator.call, [lib.pool_last_error])))
    return make_error(status, str(message, "utf-8", "replace"), lib.pool_last_errno())


def check_status(status: int) -> None:
    if status:
        raise get_last_error(status)


def encode_utf8(value: str, description: str) -> bytes:
    if not isinstance(value, str):
        raise ProgrammingError(f"{description} must be a str, not {type(value).__name__}")
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise ProgrammingError(f"{description} contains a lone surrogate") from None


def encode_c_string(value: str, description: str) -> bytes:
    """Encodes an argument that is passed as a NUL-terminated string."""
    encoded = encode_utf8(value, description)
    if b"\0" in encoded:
        raise ProgrammingError(f"{description} contains a NUL character")
    return encoded


def to_milliseconds(seconds: float | None) -> int:
    """Converts a timeout to the library's format, where 0 means no limit."""
    if seconds is None:
        return 0
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise ProgrammingError(f"a duration must be None or 0 or more seconds, not {seconds!r}")
    return max(1, math.ceil(min(seconds * 1000, _MAX_MILLISECONDS)))
