<?php

/** POST /orders?buyer=N. The bug: two requests can both read the last unit before either takes it. */

declare(strict_types=1);

require __DIR__ . '/../shop.php';

$buyer = (int) $_GET['buyer'];
$db = connectDatabase();
if ($db->query('SELECT units FROM stock')->fetchColumn() <= 0) {
    http_response_code(409);
    exit;
}
if ($db->exec("INSERT IGNORE INTO orders VALUES ($buyer, 'pending')") === 1) {
    $db->exec('UPDATE stock SET units = units - 1');
    connectRedis()->lPush(QUEUE, (string) $buyer);
}
http_response_code(201);
