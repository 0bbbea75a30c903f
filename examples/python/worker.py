"""Pays for orders. The bug: another worker can pay between the read and the write."""

import json

from shop import client

while True:
    if popped := client.brpop(["orders"], timeout=5):
        order = json.loads(popped[1])
        balance = int(client.get("balance") or 0)
        outcome = "paid" if balance >= order["price"] else "refused"
        if outcome == "paid":
            client.set("balance", balance - order["price"])
        client.hset("outcomes", order["id"], outcome)
        print(f"order {order['id']} {outcome}")
