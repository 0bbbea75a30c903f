<?php

/** Exits with 0 if the books are right. Otherwise it prints the first broken rule as "kind: detail". */

declare(strict_types=1);

require __DIR__ . '/shop.php';

$opening = OPENING_BALANCE;
$stock = OPENING_STOCK;
$seller = SELLER;
$rules = [
    'duplicate-charge' => "SELECT CONCAT('order ', order_id, ' was charged ', COUNT(*), ' times')
        FROM deliveries GROUP BY order_id HAVING COUNT(*) > 1",
    'double-spend' => "SELECT CONCAT('user ', id, ' got ', SUM(price), ' of goods for ', $opening - balance)
        FROM accounts JOIN deliveries ON user = id GROUP BY id, balance
        HAVING SUM(price) > $opening - balance OR balance < 0",
    'oversell' => "SELECT CONCAT(COUNT(*), ' units were sold') FROM deliveries HAVING COUNT(*) > $stock",
    'money-lost' => "SELECT CONCAT('the accounts hold ', SUM(balance))
        FROM accounts HAVING SUM(balance) <> SUM(id <> $seller) * $opening",
    'lost-order' => "SELECT CONCAT('order ', id, ' has no outcome') FROM orders WHERE status = 'pending'",
    'failed-order' => "SELECT CONCAT('order ', orders.id, ' was refused although it could be paid')
        FROM orders JOIN accounts ON accounts.id = user JOIN stock
        WHERE status = 'refused' AND balance >= price AND units > 0
        AND orders.id NOT IN (SELECT order_id FROM deliveries)",
];

$db = database();
foreach ($rules as $kind => $query) {
    $detail = $db->query($query)->fetchColumn();
    if ($detail !== false) {
        echo "$kind: $detail\n";
        exit(1);
    }
}
