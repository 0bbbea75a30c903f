<?php

/** POST /orders?buyer=N. The repair: the UPDATE itself tests the stock, in one transaction with the order. */

declare(strict_types=1);

require __DIR__ . '/../shop.php';

$buyer = (int) $_GET['buyer'];
$db = connectDatabase();
$db->beginTransaction();
$isNewOrder = $db->exec("INSERT IGNORE INTO orders VALUES ($buyer, 'pending')") === 1;
if ($isNewOrder && $db->exec('UPDATE stock SET units = units - 1 WHERE units > 0') === 0) {
    $db->rollBack();
    http_response_code(409);
    exit;
}
$db->commit();
connectRedis()->lPush(QUEUE, (string) $buyer);
http_response_code(201);
