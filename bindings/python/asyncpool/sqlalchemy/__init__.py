"""SQLAlchemy's dialects `mysql+asyncpool://` and `mariadb+asyncpool://`, sync and async."""

from __future__ import annotations

from typing import Any, Literal

from sqlalchemy import URL, Connection, bindparam, text, util
from sqlalchemy.dialects.mysql.base import MySQLDialect, MySQLExecutionContext
from sqlalchemy.dialects.mysql.mariadb import MariaDBDialect
from sqlalchemy.engine.interfaces import ConnectArgsType, IsolationLevel

import asyncpool

from .._errors import Error, Status
from ._compiler import BoundCompiler
from ._connection import EngineConnection, EngineSSCursor, GreenletConnection, SharedPools

__all__ = ["MariaDBDialect_asyncpool", "MySQLDialect_asyncpool"]

# The names that the URLs of SQLAlchemy's other MySQL dialects use.
_OPTION_ALIASES = {"unix_socket": "socket", "read_default_file": "defaults_file"}
_DISCONNECT_STATUSES = {
    Status.CONNECTION,
    Status.UNKNOWN,
    Status.TIMEOUT,
    Status.CANCELLED,
    Status.FORKED,
}


class MySQLDialect_asyncpool(MySQLDialect):
    driver = "asyncpool"
    default_paramstyle = "qmark"
    statement_compiler = BoundCompiler
    execution_ctx_cls = MySQLExecutionContext
    supports_statement_cache = True
    supports_sane_multi_rowcount = True
    supports_native_decimal = True
    supports_native_bit = True
    supports_server_side_cursors = True

    _sscursor = EngineSSCursor
    _connection_class = EngineConnection

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._pools = SharedPools()

    @classmethod
    def import_dbapi(cls) -> Any:
        return asyncpool

    @classmethod
    def get_async_dialect_cls(cls, url: URL) -> type[MySQLDialect]:
        return AsyncMySQLDialect_asyncpool

    @classmethod
    def load_provisioning(cls) -> None:
        MySQLDialect.load_provisioning()  # type: ignore[no-untyped-call]

    def retrieve_dbapi_version(self, dbapi: Any) -> util.VersionInfo:
        return util.parse_version_string(asyncpool.__version__)

    def create_connect_args(self, url: URL) -> ConnectArgsType:
        options = url.translate_connect_args(username="user")
        if url.host and url.host.count(":") > 1:
            options["host"] = f"[{url.host}]"
        for name, value in url.query.items():
            options[name] = list(value) if isinstance(value, tuple) else value
        return [], options

    def connect(self, *_: Any, **options: Any) -> Any:
        options = {_OPTION_ALIASES.get(name, name): value for name, value in options.items()}
        return self._connection_class(self._pools, options)

    def do_ping(self, dbapi_connection: Any) -> Literal[True]:
        dbapi_connection.ping()
        return True

    def is_disconnect(self, e: Any, connection: Any, cursor: Any) -> bool:
        if not isinstance(e, Error):
            return False
        return (
            e.status in _DISCONNECT_STATUSES
            or (e.status == Status.CLOSED and getattr(connection, "closed", False))
            or super().is_disconnect(e, connection, cursor)  # type: ignore[arg-type]
        )

    def get_isolation_level_values(self, dbapi_conn: Any) -> list[IsolationLevel]:
        return [*super().get_isolation_level_values(dbapi_conn), "AUTOCOMMIT"]

    def detect_autocommit_setting(self, dbapi_conn: Any) -> bool:
        return bool(dbapi_conn.autocommit)

    def set_isolation_level(self, dbapi_connection: Any, level: IsolationLevel) -> None:
        dbapi_connection.autocommit = level == "AUTOCOMMIT"
        if level != "AUTOCOMMIT":
            super().set_isolation_level(dbapi_connection, level)

    def do_begin_twophase(self, connection: Connection, xid: Any) -> None:
        _execute_xa(connection, "BEGIN", xid)

    def do_prepare_twophase(self, connection: Connection, xid: Any) -> None:
        _execute_xa(connection, "END", xid)
        _execute_xa(connection, "PREPARE", xid)

    def do_rollback_twophase(
        self, connection: Connection, xid: Any, is_prepared: bool = True, recover: bool = False
    ) -> None:
        if not is_prepared:
            _execute_xa(connection, "END", xid)
        _execute_xa(connection, "ROLLBACK", xid)

    def do_commit_twophase(
        self, connection: Connection, xid: Any, is_prepared: bool = True, recover: bool = False
    ) -> None:
        if not is_prepared:
            self.do_prepare_twophase(connection, xid)
        _execute_xa(connection, "COMMIT", xid)

    def _extract_error_code(self, exception: Any) -> int:
        return int(exception.errno)

    def _detect_charset(self, connection: Connection) -> str:
        return "utf8mb4"


def _execute_xa(connection: Connection, command: str, xid: str | bytes) -> None:
    """The servers accept no placeholder in an XA statement."""
    xid = xid.decode() if isinstance(xid, bytes) else xid
    statement = text(f"XA {command} :xid")
    connection.execute(statement.bindparams(bindparam("xid", xid, literal_execute=True)))


class AsyncMySQLDialect_asyncpool(MySQLDialect_asyncpool):
    is_async = True
    has_terminate = True
    supports_statement_cache = True

    _connection_class = GreenletConnection


class MariaDBDialect_asyncpool(MariaDBDialect, MySQLDialect_asyncpool):
    supports_statement_cache = True

    @classmethod
    def get_async_dialect_cls(cls, url: URL) -> type[MySQLDialect]:
        return AsyncMariaDBDialect_asyncpool


class AsyncMariaDBDialect_asyncpool(MariaDBDialect_asyncpool, AsyncMySQLDialect_asyncpool):
    supports_statement_cache = True
