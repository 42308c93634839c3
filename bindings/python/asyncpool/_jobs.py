"""Batches, transactions and registered statements, and their conversion to a C job."""

import marshal
import sys
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, Self

from . import _header
from ._errors import ProgrammingError
from ._native import (
    ID_OUT,
    REPLY_OUT,
    Handle,
    Owned,
    check_status,
    encode_utf8,
    ffi,
    get_last_error,
    lib,
    to_milliseconds,
)
from ._params import MARSHAL_VERSION, Params
from ._statements import encode_plain_statements, encode_statement, normalize_statement

_MAX_EXPECTED_ROWS = 2**31 - 1


class GuardedStatement(tuple[str, Params]):
    """An item of Job.statements that has an expected row count."""

    expect_rows: int


class Job:
    """Statements that complete together: a Batch or a Transaction.

    A job is only a list. Running it leaves it unchanged, so it can be reused.
    """

    __slots__ = ("__weakref__", "binary", "key", "label", "second_key", "statements", "timeout")

    _flags: ClassVar[int] = 0

    def __init__(
        self,
        statements: Iterable[tuple[str, Params]] = (),
        *,
        key: Hashable = None,
        second_key: Hashable = None,
        timeout: float | None = None,
        binary: bool = False,
        label: str | None = None,
    ) -> None:
        self.statements: list[tuple[str, Params]] = []
        self.key = key
        self.second_key = second_key
        self.timeout = timeout
        self.binary = binary
        self.label = label
        for statement in statements:
            sql, params = statement
            if type(statement) is type(params) is tuple:  # Immutable, so it needs no copy.
                self.statements.append(statement)
            else:
                self.add(sql, params, expect_rows=getattr(statement, "expect_rows", None))

    def add(self, sql: str, params: Params = (), *, expect_rows: int | None = None) -> Self:
        """Appends a statement, and returns the job.

        Unless the statement returns or affects `expect_rows` rows, the transaction is rolled back.
        """
        statement = normalize_statement(sql, params)
        if expect_rows is not None:
            statement = GuardedStatement(statement)
            statement.expect_rows = expect_rows
        self.statements.append(statement)
        return self

    # A stored job is pickled as a dict of its attributes, which slots do not provide by default.
    def __getstate__(self) -> dict[str, Any]:
        names = [name for name in Job.__slots__ if name != "__weakref__"]
        return {name: getattr(self, name) for name in names} | getattr(self, "__dict__", {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.label = None  # Missing in the pickles of version 0.1.
        for name, value in state.items():
            setattr(self, name, value)

    def __len__(self) -> int:
        return len(self.statements)

    def __repr__(self) -> str:
        # The parameters are omitted, because they must not appear in logs.
        return f"<{type(self).__name__} of {len(self)} statements>"


class Batch(Job):
    """Statements that run in order, each with its own outcome."""

    __slots__ = ()


class Transaction(Job):
    """Statements that commit atomically."""

    __slots__ = ()

    _flags = _header.JOB_TRANSACTION


class NativeJob(Owned):
    """An asyncpool_job, with a buffer for the id that submitting it returns."""

    def __init__(self) -> None:
        super().__init__(lib.pool_job_new(), lib.pool_job_free)
        self.id = ffi.new(ID_OUT)
        self.reply: tuple[Handle, Handle] | None = None

    def create_reply(self) -> tuple[Handle, Handle]:
        """An asyncpool_reply for this job's blocking calls, and a view of its pickle."""
        reply = ffi.new(REPLY_OUT)
        self.reply = reply, ffi.buffer(reply.pickle)
        return self.reply

    def configure(
        self,
        flags: int,
        key: Hashable,
        second_key: Hashable,
        timeout: float | None,
        label: str | None,
    ) -> None:
        if flags:
            check_status(lib.pool_job_set_flags(self.pointer, flags))
        if key is not None or second_key is not None:
            check_status(
                lib.pool_job_set_keys(self.pointer, _to_native_key(key), _to_native_key(second_key))
            )
        if timeout is not None:
            check_status(lib.pool_job_set_timeout(self.pointer, to_milliseconds(timeout)))
        if label is not None:
            text = encode_utf8(label, "the label")
            check_status(lib.pool_job_set_label(self.pointer, text, len(text)))


# The library clears an accepted job, so it can be reused. pop() is atomic, so each job has one user
# at a time without a lock. A rejected job is not returned to the cache.
job_cache: list[NativeJob] = []


def build_encoded_job(statements: bytes) -> NativeJob:
    """`statements` is a concatenation of results of encode_statement()."""
    try:
        native = job_cache.pop()
    except IndexError:
        native = NativeJob()
    if status := lib.pool_job_add_marshalled(native.pointer, statements, len(statements)):
        raise get_last_error(status)
    return native


def build_native_statement(
    sql: str,
    params: Params = (),
    key: Hashable = None,
    timeout: float | None = None,
    binary: bool = False,
    label: str | None = None,
) -> NativeJob:
    native = build_encoded_job(encode_statement(sql, params))
    if binary or key is not None or timeout is not None or label is not None:
        native.configure(_header.JOB_BINARY if binary else 0, key, None, timeout, label)
    return native


def build_native_job(job: Job) -> NativeJob:
    if not isinstance(job, Job):
        raise ProgrammingError(f"a job must be a Batch or a Transaction, not {type(job).__name__}")
    native = build_encoded_job(
        encode_plain_statements(job.statements) or b"".join(map(_encode_job_item, job.statements))
    )
    flags = job._flags | (_header.JOB_BINARY if job.binary else 0)
    native.configure(flags, job.key, job.second_key, job.timeout, job.label)
    return native


def build_native_script(script: str | bytes, timeout: float | None, label: str | None) -> NativeJob:
    text = script if isinstance(script, bytes) else encode_utf8(script, "the script")
    native = build_encoded_job(b"")
    check_status(lib.pool_job_add_script(native.pointer, text, len(text)))
    native.configure(0, None, None, timeout, label)
    return native


def _encode_job_item(statement: tuple[str, Params]) -> bytes:
    encoded = encode_statement(*statement)
    if type(statement) is GuardedStatement:
        return encoded + _encode_row_count(statement.expect_rows)
    return encoded


def _encode_row_count(row_count: int) -> bytes:
    if type(row_count) is not int or not 0 <= row_count <= _MAX_EXPECTED_ROWS:
        raise ProgrammingError(
            f"expect_rows must be an int from 0 to {_MAX_EXPECTED_ROWS}, not {row_count!r}"
        )
    return marshal.dumps(row_count, MARSHAL_VERSION)


def _hash_bytes(data: bytes) -> int:
    return int(lib.pool_hash_key(data, len(data)))


def _to_native_key(key: Any) -> int:
    """Converts a key to the library's integer key, where 0 means no key.

    Equal keys convert to the same integer, and that integer converts to itself, so a failed job
    keeps its key when it is resubmitted. A collision only orders jobs that could run concurrently.
    """
    if key is None:
        return 0
    if type(key) is int and 0 < key < 2**53:
        return key
    # hash() of a string differs between processes. A subclass that overrides __hash__ may compare
    # in another way, for example ignoring case, so it is left to hash().
    hash_method: object = type(key).__hash__
    if hash_method is str.__hash__:
        return _hash_bytes(key.encode(errors="surrogatepass"))
    if hash_method is bytes.__hash__:
        return _hash_bytes(key)
    if hash_method is tuple.__hash__:
        return _hash_bytes(repr([_to_native_key(item) for item in key]).encode())
    modulus = sys.hash_info.modulus
    try:
        return hash(key) % modulus or modulus - 1
    except TypeError:
        raise ProgrammingError(f"a key must be hashable, not {type(key).__name__}") from None
