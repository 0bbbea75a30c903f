"""Exits with 0 if the result is correct, and otherwise prints `kind: detail`."""

import os
import sys

import redis

client = redis.Redis.from_url(os.environ["REDIS_URL"])
for order_id in (1, 2):
    charge_count = int(client.hget("charges", str(order_id)) or 0)
    if charge_count != 1:
        kind = "duplicate-charge" if charge_count else "lost-order"
        sys.exit(f"{kind}: order {order_id} was charged {charge_count} times")
