"""run_script() on pools and connections."""

import pytest

import asyncpool

SCRIPT = (
    "\ufeffINSERT INTO t VALUES (1, '%s ?');\r\nDELIMITER //\nINSERT INTO t VALUES (2, ';')//\n"
)
ROWS = [(1, "%s ?"), (2, ";")]


def test_a_script_runs_as_text_or_bytes(pool, read_ids):
    with pool.connection() as connection:
        assert connection.run_script(SCRIPT.encode()).affected_rows == 2
        connection.rollback()
    pool.run_script(SCRIPT)
    assert pool.query("SELECT * FROM t").rows == ROWS


async def test_a_script_can_be_awaited(url, read_ids):
    async with asyncpool.AsyncPool(url) as pool:
        await pool.run_script(SCRIPT)
        async with pool.connection() as connection:
            await connection.run_script("DELETE FROM t WHERE id = 1; DO 0")
    assert read_ids() == [2]


def test_an_error_gives_the_line_and_stops_the_script(pool, read_ids):
    with pytest.raises(asyncpool.IntegrityError, match="line 4"):
        pool.run_script(SCRIPT + "INSERT INTO t (id) VALUES (1)//\nDELETE FROM t//")
    assert read_ids() == [1, 2]
