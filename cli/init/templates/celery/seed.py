"""Enqueues the tasks of one run. Two or three that compete for the same data are enough."""

from redouble_hunt.jobs import charge_order

for order_id in (1, 2):
    charge_order.delay(order_id)
