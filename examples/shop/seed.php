<?php

/**
 * Usage: seed.php list|stream|none USER:PRICE...
 *
 * Resets the shop, accepts the orders, and puts them in that kind of queue.
 */

declare(strict_types=1);

require __DIR__ . '/shop.php';
require __DIR__ . '/streams.php';

$db = database('');
$db->exec('CREATE DATABASE IF NOT EXISTS ' . DATABASE . '; USE ' . DATABASE);
$db->exec(<<<'SQL'
    CREATE TABLE IF NOT EXISTS accounts (id INT PRIMARY KEY, balance INT);
    CREATE TABLE IF NOT EXISTS stock (id INT PRIMARY KEY, units INT);
    CREATE TABLE IF NOT EXISTS orders (id INT PRIMARY KEY, user INT, price INT, status VARCHAR(10));
    CREATE TABLE IF NOT EXISTS deliveries (order_id INT, user INT, price INT);
    DELETE FROM accounts; DELETE FROM stock; DELETE FROM orders; DELETE FROM deliveries;
    SQL);
sql($db, 'INSERT INTO stock VALUES (1, ?)', OPENING_STOCK);
sql($db, 'INSERT INTO accounts VALUES (?, 0)', SELLER);
foreach (range(1, 5) as $user) {
    sql($db, 'INSERT INTO accounts VALUES (?, ?)', $user, OPENING_BALANCE);
}

$redis = phpredis();
if ($argv[1] === 'stream') {
    createGroup($redis);
}
foreach (parseOrders(array_slice($argv, 2)) as $order) {
    accept($db, $order);
    match ($argv[1]) {
        'list' => $redis->lPush(QUEUE, json_encode($order)),
        'stream' => $redis->xAdd(QUEUE, '*', ['order' => json_encode($order)]),
        'none' => null,
    };
}
