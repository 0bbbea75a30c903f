"""Usage: postgres_client.py statements|locks"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest


def connect(password="hunter2"):
    return psycopg.connect(
        f"postgres://app:{password}@127.0.0.1:{os.environ['PORT']}/postgres", autocommit=True
    )


def start_blocked_query(db, sql):
    future = ThreadPoolExecutor().submit(db.execute, sql)
    marker = Path(os.environ["CA"] + ".blocked")
    while not marker.exists():
        time.sleep(0.001)
    marker.unlink()
    return future


def run_statements(db):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect("wrong")
    assert db.execute("SELECT read_balance()").fetchall() == [(100,)]
    db.execute("SELECT add_funds(1)")
    assert db.execute("SELECT add_funds(%s)", [1]).fetchall() == [(102,)]
    db.execute(
        "WITH changed AS (UPDATE accounts SET balance = 100 RETURNING id) SELECT count(*) FROM changed"
    )
    assert not db.execute("SELECT * FROM writing_view").nextset()
    assert db.execute("UPDATE accounts SET balance = 0 WHERE id = %s", [9]).rowcount == 0
    db.cursor().executemany("UPDATE accounts SET balance = %s WHERE id = %s", [(5, 1), (6, 2)])
    with pytest.raises(psycopg.errors.DivisionByZero), db.pipeline():
        assert db.execute("SELECT 1").fetchall() == [(1,)]
        db.execute("SELECT 1 / 0")
        db.execute("SELECT 2")
    db.execute("SELECT 3")
    with db.transaction():
        db.execute("SELECT add_funds(1)")
        db.execute("SELECT balance FROM accounts WHERE id = 1")
    with db.cursor().copy("COPY accounts FROM STDIN") as copy:
        copy.write("3\t0\n4\t0\n")
    with db.cursor().copy("COPY accounts TO STDOUT") as copy:
        assert len(list(copy)) == 4
    with db.transaction(), db.cursor("named") as cursor:
        assert len(cursor.execute("SELECT generate_series(1, %s::int)", [50_000]).fetchall()) == 50_000
    db.execute("LISTEN news; NOTIFY news")
    assert len(list(db.notifies(timeout=60, stop_after=1))) == 1
    db.execute("VACUUM accounts")
    db.execute("ALTER ROLE app PASSWORD 'hunter2'")
    db.execute("SELECT is_expired()")


def run_lock_waits(db):
    # A slow statement is not a lock wait.
    db.execute("SELECT count(*) FROM generate_series(1, 500000)")
    holder = connect()
    holder.execute("BEGIN; UPDATE accounts SET balance = 1 WHERE id = 1; SELECT pg_advisory_lock(1), 0")
    future = start_blocked_query(db, "UPDATE accounts SET balance = 2 WHERE id = 1")
    holder.execute("COMMIT")
    future.result()
    future = start_blocked_query(db, "SELECT pg_advisory_lock(1)")
    holder.close()
    future.result()

    other = connect()
    db.execute("BEGIN; UPDATE accounts SET balance = 3 WHERE id = 1")
    other.execute("BEGIN; UPDATE accounts SET balance = 3 WHERE id = 2")
    future = start_blocked_query(db, "SELECT id FROM accounts WHERE id = 2 FOR UPDATE")
    with suppress(psycopg.errors.DeadlockDetected):
        other.execute("SELECT id FROM accounts WHERE id = 1 FOR UPDATE")
    future.exception()


with connect() as setup:
    setup.execute("""
        DROP TABLE IF EXISTS accounts;
        CREATE TABLE accounts (id int PRIMARY KEY, balance int);
        INSERT INTO accounts VALUES (1, 100), (2, 0);
        CREATE OR REPLACE FUNCTION read_balance() RETURNS int LANGUAGE sql AS 'SELECT max(balance) FROM accounts';
        CREATE OR REPLACE FUNCTION add_funds(int) RETURNS int LANGUAGE sql
            AS 'UPDATE accounts SET balance = balance + $1 WHERE id = 1 RETURNING balance';
        CREATE OR REPLACE VIEW writing_view AS SELECT add_funds(1);
        CREATE OR REPLACE VIEW clock_view AS SELECT now();
        CREATE OR REPLACE FUNCTION is_expired() RETURNS bool LANGUAGE sql AS 'SELECT now IS NULL FROM clock_view'""")
{"statements": run_statements, "locks": run_lock_waits}[sys.argv[1]](connect())
