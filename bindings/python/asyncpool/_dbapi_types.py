"""PEP 249's module attributes, type objects and constructors."""

import datetime

from ._results import ValueType

apilevel = "2.0"
threadsafety = 2
paramstyle = "qmark"


class TypeObject:
    """Compares equal to the type code of each of its types in a cursor's description."""

    def __init__(self, *types: ValueType) -> None:
        self._types = types

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, int) and other in self._types)

    def __hash__(self) -> int:
        return hash(self._types)


STRING = TypeObject(ValueType.TEXT)
BINARY = TypeObject(ValueType.BLOB)
NUMBER = TypeObject(
    ValueType.INT, ValueType.UINT, ValueType.DOUBLE, ValueType.FLOAT, ValueType.DECIMAL
)
DATETIME = TypeObject(ValueType.DATE, ValueType.DATETIME, ValueType.TIME)
ROWID = TypeObject()

Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
Binary = bytes
DateFromTicks = datetime.date.fromtimestamp
TimestampFromTicks = datetime.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()
