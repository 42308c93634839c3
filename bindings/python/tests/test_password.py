"""Passwords that change while a pool is open."""

import gc

import pytest

import asyncpool

ACCOUNT = {"user": "rotated", "database": "", "marker": False}


@pytest.fixture
def change_password(observer):
    """Creates an account with the password `first`. The function also ends a pool's session."""
    observer.query("DROP USER IF EXISTS rotated")
    observer.query("CREATE USER rotated IDENTIFIED BY 'first'")

    def change(pool, password):
        session_id = pool.query("SELECT CONNECTION_ID()").scalar()
        observer.query(f"ALTER USER rotated IDENTIFIED BY '{password}'")
        observer.query(f"KILL {session_id}")

    return change


def test_set_password_applies_to_later_logins(url, change_password):
    with asyncpool.Pool(url, password="first", **ACCOUNT) as pool:
        change_password(pool, "second")
        pool.set_password("second")
        assert pool.query("SELECT 7").scalar() == 7


def test_a_provider_supplies_each_login(url, change_password):
    passwords = ["first"]
    with asyncpool.Pool(url, password=lambda: passwords[-1], **ACCOUNT) as pool:
        gc.collect()
        passwords.append("second")
        change_password(pool, "second")
        assert pool.query("SELECT 7").scalar() == 7


def test_an_exception_in_the_provider_fails_the_login_and_is_logged(url, caplog):
    def provide_password():
        raise TimeoutError("no token")

    with pytest.raises(asyncpool.Error, match="the password provider failed"):
        asyncpool.Pool(url, password=provide_password)
    assert "no token" in caplog.text
