<?php

/**
 * The repair. An order stays in a list of this worker's own until it is finished, and the database's row
 * locks, which last exactly as long as the transaction, replace the lock in Redis.
 */

declare(strict_types=1);

require 'Predis/autoload.php';
require __DIR__ . '/../shop/shop.php';

$redis = new Predis\Client(getenv('REDIS_URL') ?: null);
$db = database();
$inHand = QUEUE . ':' . workerName();

while (true) {
    $payload = $redis->lindex($inHand, 0) ?? $redis->brpoplpush(QUEUE, $inHand, 5);
    if ($payload !== null) {
        sleep(2); // The work.
        payOnce($db, json_decode($payload, true));
        $redis->lrem($inHand, 1, $payload);
    }
}
