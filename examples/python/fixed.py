"""The repair: one watched transaction pays and records the outcome, and an order stays in Redis until then."""

import json
import os
from functools import partial

from redis.client import Pipeline
from shop import client

IN_HAND = f"orders:worker-{os.environ.get('REDOUBLE_WORKER', '0')}"


def pay(payload: str, transaction: Pipeline) -> None:
    """Finish the order unless it has an outcome. redis-py calls this again if a watched key changes."""
    order = json.loads(payload)
    is_new = not transaction.hexists("outcomes", order["id"])
    can_pay = int(str(transaction.get("balance"))) >= order["price"]
    transaction.multi()
    if is_new:
        transaction.decrby("balance", order["price"] if can_pay else 0)
        transaction.hset("outcomes", order["id"], "paid" if can_pay else "refused")
    transaction.lrem(IN_HAND, 1, payload)


while True:
    if taken := client.lindex(IN_HAND, 0) or client.blmove("orders", IN_HAND, 5, "RIGHT", "LEFT"):
        client.transaction(partial(pay, str(taken)), "balance", "outcomes")
