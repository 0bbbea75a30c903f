<?php

/** The repair: an idempotency key makes a charge safe to repeat, and the database says which orders are unpaid. */

declare(strict_types=1);

require __DIR__ . '/../shop.php';

$db = connectDatabase();
$redis = connectRedis();
while (true) {
    // The queue only wakes the worker early, so a lost job delays an order by 30 seconds at most.
    $redis->brPop([QUEUE], 30);
    foreach ($db->query("SELECT buyer FROM orders WHERE status = 'pending'")->fetchAll() as ['buyer' => $buyer]) {
        chargeBuyer($buyer, ["Idempotency-Key: order-$buyer"]);
        $db->exec("UPDATE orders SET status = 'paid' WHERE buyer = $buyer");
    }
}
