"""Adapts SQLAlchemy's MySQL compiler, written for drivers that quote values, to bound ones."""

from typing import Any

from sqlalchemy import BindParameter, Date, DateTime, Time
from sqlalchemy.dialects.mysql.base import MySQLCompiler
from sqlalchemy.sql import visitors

_TEMPORAL_CASTS = {Date: "DATE", DateTime: "DATETIME(6)", Time: "TIME(6)"}


def _find_parameters(*clauses: Any) -> list[BindParameter[Any]]:
    elements = (element for clause in clauses for element in visitors.iterate(clause))
    return [element for element in elements if isinstance(element, BindParameter)]


class BoundCompiler(MySQLCompiler):
    """Where a server cannot use a placeholder, SQLAlchemy renders the value at each execution."""

    _literal_keys: frozenset[str] = frozenset()

    def get_select_precolumns(self, select: Any, **kw: Any) -> str:
        # With placeholders, a server does not recognize two copies of an expression as equal, and
        # ONLY_FULL_GROUP_BY rejects the query.
        order_by = select._order_by_clauses
        if _find_parameters(*select._group_by_clauses, *(order_by if select._distinct else ())):
            clauses = *select._raw_columns, *select._group_by_clauses, *select._having_criteria
            self._literal_keys |= {
                parameter.key
                for parameter in _find_parameters(*clauses, *order_by)
                if parameter.key not in self.binds
                and parameter.type.dialect_impl(self.dialect).literal_processor(self.dialect)
            }
        return super().get_select_precolumns(select, **kw)

    def visit_frame_clause(self, frameclause: Any, **kw: Any) -> Any:
        kw["literal_execute"] = True
        return super().visit_frame_clause(frameclause, **kw)  # type: ignore[no-untyped-call]

    def _render_values(self, element: Any, **kw: Any) -> Any:
        # MariaDB returns an empty string for each placeholder in a table value constructor.
        if self.dialect.is_mariadb:
            kw["literal_execute"] = True
        return super()._render_values(element, **kw)  # type: ignore[no-untyped-call]

    def visit_label(self, label: Any, *args: Any, **kw: Any) -> Any:
        if kw.get("within_columns_clause") and isinstance(label.element, BindParameter):
            kw["is_result_column"] = True
        return super().visit_label(label, *args, **kw)  # type: ignore[no-untyped-call]

    def visit_bindparam(self, bindparam: Any, *args: Any, **kw: Any) -> Any:
        is_result_column = kw.pop("is_result_column", False)
        if bindparam.key in self._literal_keys:
            kw["literal_execute"] = True
        sql = super().visit_bindparam(bindparam, *args, **kw)  # type: ignore[no-untyped-call]
        # Dates and times are sent as text, which a result column would return as text.
        if is_result_column:
            for python_class, sql_type in _TEMPORAL_CASTS.items():
                if isinstance(bindparam.type, python_class):
                    return f"CAST({sql} AS {sql_type})"
        return sql
