"""Encodes statements for pool_job_add_marshalled(), and caches what the library finds in SQL."""

import functools
import marshal
from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any, Self

from ._errors import ProgrammingError
from ._native import encode_utf8, lib
from ._params import (
    MARSHAL_VERSION,
    Converter,
    Params,
    are_plain_types,
    convert_value,
    encode_named_params,
    encode_params,
    require_sequence,
)
from ._pickles import unpickle

_MAX_CACHED_SQL_LENGTH = 8192
_PREPARED_MARKER = marshal.dumps(True, MARSHAL_VERSION)


class Statement(str):
    """SQL that prepare() has validated on the server. It is accepted wherever SQL is."""

    __slots__ = ("__weakref__", "_scan")

    _scan: tuple[bytes, int]

    def __new__(cls, sql: str, param_count: int) -> Self:
        statement = super().__new__(cls, sql)
        statement._scan = _scan_sql(sql)[0] + _PREPARED_MARKER, param_count
        return statement

    @property
    def param_count(self) -> int:
        """The number of `?` and `:name` placeholders."""
        return self._scan[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def encode_statement(sql: str, params: Any, convert: Converter = convert_value) -> bytes:
    is_sequence = type(params) is tuple or type(params) is list
    if not is_sequence or not isinstance(sql, str) or "%" in sql:
        sql, params = normalize_statement(sql, params)
    if type(sql) is Statement:
        encoded_sql, placeholder_count = sql._scan
    elif params and type(sql) is str and len(sql) <= _MAX_CACHED_SQL_LENGTH:
        encoded_sql, placeholder_count = _scan_sql_cached(sql)
    else:
        encoded_sql, placeholder_count = _scan_sql(sql)
    if type(params) is dict:
        return encoded_sql + encode_named_params(sql, params, convert)
    if placeholder_count != len(params) and placeholder_count >= 0:
        raise _make_count_error(placeholder_count, len(params))
    return encoded_sql + encode_params(params, convert)


def encode_plain_statements(statements: list[Any]) -> bytes | None:
    """Encodes the statements of a job without running Python code for each.

    Returns None if one of them needs a conversion or has an error.
    """
    if set(map(type, statements)) != {tuple}:
        return None
    sql_texts, param_lists = zip(*statements, strict=True)
    if not (
        {str, Statement}.issuperset(map(type, sql_texts))
        and {tuple}.issuperset(map(type, param_lists))
        and max(map(len, sql_texts)) <= _MAX_CACHED_SQL_LENGTH
        and are_plain_types(map(type, chain.from_iterable(param_lists)))
    ):
        return None
    encoded_sql, placeholder_counts = zip(*map(_scan_job_sql, sql_texts), strict=True)
    if placeholder_counts != tuple(map(len, param_lists)):
        return None
    encoded_params = map(marshal.dumps, param_lists, repeat(MARSHAL_VERSION))
    return b"".join(chain.from_iterable(zip(encoded_sql, encoded_params, strict=True)))


@functools.lru_cache(maxsize=1024, typed=True)
def _scan_job_sql(sql: str) -> tuple[bytes, int]:
    return sql._scan if type(sql) is Statement else _scan_sql(sql)


def _scan_sql(sql: str) -> tuple[bytes, int]:
    """The encoded SQL, and its number of placeholders; -1 if only the server can determine it."""
    text = encode_utf8(sql, "the SQL")
    placeholder_count = lib.pool_count_placeholders(text, len(text)) if "?" in sql else 0
    return marshal.dumps(text, MARSHAL_VERSION), placeholder_count


_scan_sql_cached = functools.lru_cache(maxsize=1024)(_scan_sql)


def _make_count_error(placeholder_count: int, param_count: int) -> ProgrammingError:
    return ProgrammingError(
        f"the SQL has {placeholder_count} placeholders, but got {param_count} parameters"
    )


def _convert_format_style(sql: str, is_named: bool) -> tuple[str, tuple[str | None, ...]]:
    """Returns the SQL with `?` for each `%s` and `%(name)s`, and their names; None for `%s`."""
    text = encode_utf8(sql, "the SQL")
    converted: list[tuple[str, tuple[str | None, ...]]] = []
    unpickle(converted, lib.pool_convert_format_style, text, len(text), is_named)
    return converted[0] if converted else (sql, ())


_convert_format_style_cached = functools.lru_cache(maxsize=1024)(_convert_format_style)


def normalize_statement(sql: str, params: Any) -> tuple[str, Params]:
    """Returns SQL without `%s` and `%(name)s` placeholders, and a tuple or a new dict for it."""
    is_named = False
    if type(params) is not tuple and type(params) is not list:
        is_named = isinstance(params, Mapping)
        if not is_named:
            require_sequence(params)
    if not isinstance(sql, str) or "%" not in sql or not (params or is_named):
        return sql, dict(params) if is_named else tuple(params)

    is_cacheable = type(sql) is str and len(sql) <= _MAX_CACHED_SQL_LENGTH
    convert = _convert_format_style_cached if is_cacheable else _convert_format_style
    converted, names = convert(sql, is_named)
    if not is_named:
        if any(names):
            raise ProgrammingError(
                f"%(name)s placeholders need a mapping, not {type(params).__name__}"
            )
        if names and len(names) != len(params):
            raise _make_count_error(len(names), len(params))
        return converted if names else sql, tuple(params)
    if None in names:
        raise ProgrammingError(
            f"%s placeholders need a list or a tuple, not {type(params).__name__}"
        )
    if not names:
        return (sql, dict(params)) if params or converted == sql else (converted, ())
    try:
        return converted, tuple(params[name] for name in names)
    except KeyError as error:
        raise ProgrammingError(f"the parameters have no key {error}") from None
