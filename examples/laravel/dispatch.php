<?php

/** Usage: dispatch.php PayOrder|PayOrderOnce. Queues that job for each pending order. */

declare(strict_types=1);

$app = require __DIR__ . '/app.php';
$job = "App\\$argv[1]";
foreach ($app['db']->select("SELECT id, user, price FROM orders WHERE status = 'pending'") as $order) {
    $app['queue']->push(new $job((array) $order));
}
