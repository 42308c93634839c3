"""Runs SQLAlchemy's dialect suite on the server that scripts/with-server.sh names.

With DIALECT_IS_ASYNC=1 it tests the dialect of create_async_engine().
"""

import os

import pytest

pytest.register_assert_rewrite("sqlalchemy.testing.assertions")

from sqlalchemy.dialects import registry
from sqlalchemy.testing.plugin import pytestplugin
from sqlalchemy.testing.plugin.pytestplugin import *

import asyncpool


def pytest_configure(config):
    url, flavor = os.environ["ASYNCPOOL_TEST_URL"], os.environ["ASYNCPOOL_TEST_FLAVOR"]
    with asyncpool.connect(url) as connection:
        for name in "test_schema", "test_schema_2":
            connection.query(f"CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET utf8mb4")
    if os.environ.get("DIALECT_IS_ASYNC") == "1":
        # The suite chooses the kind of engine by the class that is registered for the URL.
        for name in "MySQL", "MariaDB":
            class_name = f"Async{name}Dialect_asyncpool"
            registry.register(f"{name.lower()}.asyncpool", "asyncpool.sqlalchemy", class_name)
    config.option.dburi = [url.replace("mysql://", f"{flavor}+asyncpool://")]
    pytestplugin.pytest_configure(config)
