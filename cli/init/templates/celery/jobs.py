"""The Celery application, with a sample task."""

import os

import celery
import redis

app = celery.Celery()

client = redis.Redis.from_url(os.environ["REDIS_URL"])


@app.task
def charge_order(order_id: int) -> None:
    client.hincrby("charges", str(order_id), 1)
