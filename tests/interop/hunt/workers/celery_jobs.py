"""A Celery task that is acknowledged after it has run. Run as a program, it queues two."""

import os
import time

import celery
import redis

app = celery.Celery(broker=os.environ["REDIS_URL"])
app.conf.update(task_acks_late=True, broker_transport_options={"visibility_timeout": 60})
client = redis.Redis.from_url(os.environ["REDIS_URL"])


@app.task(name="charge")
def charge(order: int) -> None:
    """Charge for an order."""
    time.sleep(2)
    client.incr(f"charged:{order}")


if __name__ == "__main__":
    for number in (1, 2):
        charge.delay(number)
