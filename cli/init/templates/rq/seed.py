"""Enqueues the jobs of one run. Two or three that compete for the same data are enough."""

import rq
from redouble_hunt.jobs import charge_order, client

for order_id in (1, 2):
    rq.Queue(connection=client).enqueue(charge_order, order_id)
