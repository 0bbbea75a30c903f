<?php

/** The bug: when the buyer or this worker retries, the provider sees a new charge. */

declare(strict_types=1);

require __DIR__ . '/../shop.php';

$db = connectDatabase();
$redis = connectRedis();
while (true) {
    if ($job = $redis->brPop([QUEUE], 30)) {
        $buyer = (int) $job[1];
        chargeBuyer($buyer);
        $db->exec("UPDATE orders SET status = 'paid' WHERE buyer = $buyer");
    }
}
