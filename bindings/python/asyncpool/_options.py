"""Converts keyword arguments to the library's options."""

import datetime
import os
from collections.abc import Callable, Mapping
from typing import TypeAlias

from ._errors import ProgrammingError
from ._native import NULL, PASSWORD_CALLBACK, Handle, Owned, check_status, encode_c_string, ffi, lib
from ._observe import logger

Option: TypeAlias = (
    str | int | float | datetime.timedelta | os.PathLike[str] | list[str] | Callable[[], str] | None
)


def build_native_options(url: str | None, options: Mapping[str, Option]) -> Owned:
    native = Owned(lib.pool_options_new(), lib.pool_options_free)
    handle = native.pointer
    if url is not None:
        check_status(lib.pool_options_parse(handle, encode_c_string(url, "the URL")))
    for name, option in options.items():
        if name == "password" and callable(option):
            native.dependency = callback = _create_password_callback(option)
            check_status(lib.pool_options_set_password_provider(handle, callback, NULL, NULL))
            continue
        for value in _format_option(name, option):
            check_status(
                lib.pool_options_set(
                    handle, encode_c_string(name, "a name"), encode_c_string(value, name)
                )
            )
    # A str is sent as UTF-8, which the server converts to each column's character set.
    check_status(lib.pool_options_set(handle, b"charset", b"utf8mb4"))
    return native


def _create_password_callback(provider: Callable[[], str]) -> Handle:
    def write_password(buffer: Handle, capacity: int, _user_data: Handle) -> bool:
        try:
            password = encode_c_string(provider(), "the password") + b"\0"
        except Exception:
            logger.exception("the password provider failed")
            return False
        ffi.memmove(buffer, password, min(len(password), capacity))
        return True

    return ffi.callback(PASSWORD_CALLBACK, write_password, error=False)


def _format_option(name: str, option: Option) -> list[str]:
    match option:
        case None:
            return []
        case list():
            return option
        case bool():
            return ["on" if option else "off"]
        case str():  # Not format(), which returns the name of an enum member.
            return [option]
        case int() | float():
            return [format(option)]
        case datetime.timedelta():
            return [f"{option // datetime.timedelta(microseconds=1)}us"]
        case os.PathLike():
            return [os.fspath(option)]
    raise ProgrammingError(f"{name}: an option cannot be {type(option).__name__}")
