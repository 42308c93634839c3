"""Encodes parameters for pool_job_add_marshalled(), which describes the format."""

import datetime
import enum
import marshal
import numbers
import operator
import sys
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, SupportsFloat, TypeAlias

from ._errors import DataError, Error, ProgrammingError

Param: TypeAlias = (
    int
    | float
    | Decimal
    | str
    | bytes
    | bytearray
    | memoryview
    | datetime.date
    | datetime.time
    | datetime.timedelta
    | uuid.UUID
    | enum.Enum
    | SupportsFloat  # NumPy scalars
    | Collection[Any]  # A list for IN, or rows
    | None
)
Params: TypeAlias = Sequence[Param] | Mapping[str, Param]
Converter: TypeAlias = Callable[[Any], object]

MARSHAL_VERSION = 2
# marshal rejects their subclasses, or writes any object with a buffer as bytes.
_PLAIN_TYPES = frozenset({type(None), bool, int, float, str, bytes})
are_plain_types = _PLAIN_TYPES.issuperset
# DECIMAL has at most 65 digits. The limit prevents formatting Decimal("1e999999999") in full.
_MAX_DIGITS = 65
_SUBMICROSECOND_UNITS = ("ns", "ps", "fs", "as")


def encode_params(params: Sequence[Any], convert: Converter) -> bytes:
    """`params` is a list or a tuple. `convert` is called for each value of a non-plain type."""
    if are_plain_types(map(type, params)):
        return marshal.dumps(params, MARSHAL_VERSION)  # type: ignore[arg-type]
    converted: list[Any] = []
    try:
        for value in params:
            converted.append(value if type(value) in _PLAIN_TYPES else convert(value))
    except Error as error:
        raise type(error)(f"parameter {len(converted) + 1} of {len(params)}: {error}") from None
    return marshal.dumps(converted, MARSHAL_VERSION)


def encode_named_params(sql: str, params: Mapping[Any, Any], convert: Converter) -> bytes:
    converted = {}
    for name, value in params.items():
        # The library ignores unused names, so their values need no SQL type.
        if isinstance(name, str) and name.lstrip(":@") in sql:
            try:
                converted[str.__str__(name)] = (
                    value if type(value) in _PLAIN_TYPES else convert(value)
                )
            except Error as error:
                raise type(error)(f"parameter {name}: {error}") from None
    return marshal.dumps(converted, MARSHAL_VERSION)


def require_sequence(params: object) -> None:
    if isinstance(params, str | bytes | bytearray | memoryview) or not isinstance(params, Sequence):
        raise ProgrammingError(f"parameters must be a list or a tuple, not {type(params).__name__}")


def convert_value(value: Any) -> object:
    """Converts a parameter to a plain type, a list or, for a DECIMAL, a set of one str."""
    if type(value) is datetime.datetime and value.tzinfo is None:  # The most frequent case.
        return value.isoformat(" ")
    match value:
        case Decimal():
            return {_format_decimal(value)}
        case datetime.datetime(tzinfo=datetime.tzinfo()) | datetime.time(tzinfo=datetime.tzinfo()):
            raise DataError("MySQL stores no time zone: convert the value, and remove its tzinfo")
        case datetime.datetime() if value != value:  # pandas.NaT
            return None
        case datetime.datetime():  # By default pandas.Timestamp includes nanoseconds.
            return value.isoformat(" ", "microseconds" if value.microsecond else "seconds")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return _format_duration(value)
        case None:
            return None
        case str():  # Not str(), which returns the name of an enum member.
            return str.__str__(value)
        case bytes() | bytearray() | memoryview():
            return bytes(memoryview(value))
        case float():
            return float(value)
        # numpy.timedelta64 is an Integral without __index__, and int() would drop its unit.
        case numbers.Integral() if hasattr(value, "__index__"):
            return operator.index(value)
        case enum.Enum():
            return convert_value(value.value)
        case uuid.UUID():
            return str(value)
        # A DataFrame would yield its column names, and a mapping its keys.
        case Collection() if not isinstance(value, Mapping) and getattr(value, "ndim", 1) == 1:
            return [item if type(item) in _PLAIN_TYPES else convert_value(item) for item in value]
    return convert_value(_convert_array_scalar(value))


def _convert_array_scalar(value: Any) -> object:
    """Converts a NumPy or pandas scalar to a standard type, without importing either package."""
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    if value is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return None
    if numpy := sys.modules.get("numpy"):
        if isinstance(value, numpy.bool_):
            return bool(value)
        if isinstance(value, numpy.floating):
            return float(value)
        if isinstance(value, numpy.datetime64 | numpy.timedelta64):
            if numpy.datetime_data(value.dtype)[0] in _SUBMICROSECOND_UNITS:
                value = value.astype(f"{type(value).__name__}[us]")
            if isinstance(converted := value.item(), int):
                raise DataError(f"the {value.dtype} is out of range, or has no fixed duration")
            return converted
    raise ProgrammingError(f"SQL has no type for {type(value).__name__}")


def _format_decimal(value: Decimal) -> str:
    if not value.is_finite():
        raise DataError("SQL has neither NaN nor infinity")
    if not -_MAX_DIGITS <= value.adjusted() < _MAX_DIGITS:
        raise DataError(f"the number needs more than DECIMAL's {_MAX_DIGITS} digits")
    return f"{value:f}"


def _format_duration(value: datetime.timedelta) -> str:
    sign = "-" if value.days < 0 else ""
    hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
    minutes, seconds = divmod(rest.seconds, 60)
    fraction = f".{rest.microseconds:06}" if rest.microseconds else ""
    return f"{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"
