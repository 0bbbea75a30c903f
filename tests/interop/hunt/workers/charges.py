"""Checks that each of two orders was charged exactly once."""

import os
import sys

import redis

client = redis.Redis.from_url(os.environ["REDIS_URL"])
for order in (1, 2):
    count = int(client.get(f"charged:{order}") or 0)
    if count != 1:
        sys.exit(f"{'duplicate-charge' if count else 'lost-order'}: order {order} was charged {count} times")
