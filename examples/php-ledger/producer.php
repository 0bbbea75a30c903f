<?php

/** Usage: producer.php USER:PRICE... An order is accepted once its row exists; the stream is only a hint. */

declare(strict_types=1);

require __DIR__ . '/../shop/shop.php';
require __DIR__ . '/../shop/streams.php';

$db = database();
$redis = phpredis();
foreach (parseOrders(array_slice($argv, 1)) as $order) {
    accept($db, $order);
    // Even if the row was there already: an earlier attempt may have died at this point.
    $redis->xAdd(QUEUE, '*', ['order' => json_encode($order)]);
}
