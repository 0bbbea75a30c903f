<?php

/** Pays for orders. Any error ends the process, and its supervisor starts it again. */

declare(strict_types=1);

require __DIR__ . '/../shop/shop.php';
require __DIR__ . '/../shop/streams.php';

$db = database();
// A stalled worker must not keep its row locks for ever.
$db->exec('SET SESSION idle_transaction_timeout = 30');
$redis = phpredis();
createGroup($redis);

while (true) {
    foreach (reclaim($redis) ?: readNew($redis) as $entry => $order) {
        payOnce($db, $order);
        $redis->xAck(QUEUE, GROUP, [$entry]);
        $redis->xDel(QUEUE, [$entry]);
    }
}
