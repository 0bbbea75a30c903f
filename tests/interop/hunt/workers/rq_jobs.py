"""An RQ job that outlasts several heartbeats. Run as a program, it queues two."""

import os
import time

import redis
import rq

client = redis.Redis.from_url(os.environ["REDIS_URL"])


def charge(order: int) -> None:
    """Charge for an order."""
    time.sleep(100)
    client.incr(f"charged:{order}")


if __name__ == "__main__":
    for number in (1, 2):
        rq.Queue(connection=client).enqueue("rq_jobs.charge", number)
