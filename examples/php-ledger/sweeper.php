<?php

/** Queues again every order that has stayed pending for a whole round, whatever Redis has lost. */

declare(strict_types=1);

require __DIR__ . '/../shop/shop.php';
require __DIR__ . '/../shop/streams.php';

$db = database();
$redis = phpredis();

for ($earlier = []; true; $earlier = $pending) {
    createGroup($redis);
    $rows = sql($db, "SELECT id, user, price FROM orders WHERE status = 'pending'")->fetchAll(PDO::FETCH_ASSOC);
    $pending = array_column($rows, null, 'id');
    foreach (array_intersect_key($pending, $earlier) as $order) {
        $redis->xAdd(QUEUE, '*', ['order' => json_encode($order)]);
    }
    sleep(30);
}
