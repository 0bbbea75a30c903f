"""A sample job."""

import os

import redis

client = redis.Redis.from_url(os.environ["REDIS_URL"])


def charge_order(order_id: int) -> None:
    client.hincrby("charges", str(order_id), 1)
