"""Transfers in opposite directions on PostgreSQL. The argument is seed, check, plain or locking."""

import os
import sys

import psycopg
import redis

queue = redis.Redis.from_url(os.environ["REDIS_URL"])
database = psycopg.connect(
    host=os.environ["DB_HOST"], port=os.environ["DB_PORT"], user="postgres", autocommit=True
)


def transfer(source: int, lock: str) -> None:
    """Move 10 by reading each balance and writing it back. With row locks, two transfers can deadlock."""
    with database.transaction():
        for account, change in ((source, -10), (3 - source, 10)):
            [(balance,)] = database.execute("SELECT balance FROM accounts WHERE id = %s" + lock, [account])
            database.execute("UPDATE accounts SET balance = %s WHERE id = %s", [balance + change, account])


if sys.argv[1] == "seed":
    database.execute("DROP TABLE IF EXISTS accounts; CREATE TABLE accounts (id int PRIMARY KEY, balance int)")
    database.execute("INSERT INTO accounts VALUES (1, 100), (2, 100)")
    queue.rpush("transfers", 1, 2, 1)
elif sys.argv[1] == "check":
    balances = [balance for (balance,) in database.execute("SELECT balance FROM accounts ORDER BY id")]
    sys.exit(0 if balances == [90, 110] else f"lost-update: the balances are {balances}")
else:
    while job := queue.lpop("transfers"):
        try:
            transfer(int(job), " FOR UPDATE" if sys.argv[1] == "locking" else "")
        except psycopg.errors.DeadlockDetected:
            queue.rpush("transfers", job)
