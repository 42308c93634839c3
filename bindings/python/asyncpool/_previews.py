"""The first rows of large results, built while the server is still sending the rest."""

import collections
from typing import Any

from ._native import Handle, lib
from ._pickles import unpickle
from ._results import Row


class Previews:
    """The rows received so far, by ticket. Not thread-safe."""

    def __init__(self) -> None:
        self.rows: dict[int, list[Row]] = {}
        self._parts: collections.deque[tuple[int, int, list[Row]]] = collections.deque()

    def advance(self, pool: Handle, job: Handle) -> bool:
        """Builds the new rows of `job`, or of queued jobs if NULL; returns whether there were
        any.
        """
        unpickle(self._parts, lib.pool_preview_pickled, pool, job)
        if not self._parts:
            return False
        self._merge_parts()
        return True

    def complete(self, ticket: int, previewed_count: int, statements: Any) -> Any:
        """Returns a completed job's statements, including the rows that its pickle omitted.

        It is idempotent until the caller removes the ticket from `rows`.
        """
        self._merge_parts()
        rows = self.rows.get(ticket, [])
        if not previewed_count:
            return statements
        if len(rows) < previewed_count:
            raise MemoryError("some preview rows are missing")
        (*counts_and_columns, rest, more_sets), *others = statements
        rows[previewed_count:] = rest
        return ((*counts_and_columns, rows, more_sets), *others)

    def _merge_parts(self) -> None:
        # A part stays queued until it is merged, so that Ctrl-C leaves no gap. A signal handler
        # that closes the pool also merges, so there is no call between reading a part and removing
        # it.
        parts, rows_by_ticket = self._parts, self.rows
        while True:
            if not parts:
                return
            ticket, first, part = parts[0]
            if first == 0:
                rows_by_ticket[ticket] = part
            elif ticket in rows_by_ticket and rows_by_ticket[ticket][first - 1 : first]:
                rows_by_ticket[ticket][first:] = part
            del parts[0]
