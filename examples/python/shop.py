"""A shop that lives in Redis. `shop.py seed` fills it, and `shop.py check` judges it."""

import json
import os
import sys

import redis

OPENING_BALANCE = 100_000
ORDERS = [{"id": 1, "price": 60_000}, {"id": 2, "price": 60_000}]

client = redis.Redis.from_url(os.environ["REDIS_URL"], decode_responses=True, socket_timeout=30)


def seed() -> None:
    """Give the buyer enough money for one of the two orders."""
    client.set("balance", OPENING_BALANCE)
    client.lpush("orders", *map(json.dumps, ORDERS))


def check() -> None:
    """Exit with the broken rule, if there is one."""
    outcomes = client.hgetall("outcomes")
    goods = sum(order["price"] for order in ORDERS if outcomes.get(str(order["id"])) == "paid")
    debited = OPENING_BALANCE - int(client.get("balance") or 0)
    if goods > debited:
        sys.exit(f"double-spend: {goods} of goods for {debited}")
    if goods < debited:
        sys.exit(f"duplicate-charge: {goods} of goods for {debited}")
    if len(outcomes) < len(ORDERS):
        sys.exit(f"lost-order: the only outcomes are {outcomes}")
    if goods == 0:
        sys.exit("failed-order: the buyer could afford one order, and both were refused")


if __name__ == "__main__":
    {"seed": seed, "check": check}[sys.argv[1]]()
