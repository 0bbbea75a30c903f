<?php

/** Exits with 0 if the database, the provider and the responses agree. Otherwise it prints "kind: detail". */

declare(strict_types=1);

require __DIR__ . '/shop.php';

$directory = getenv('REDOUBLE_DIR');
$db = connectDatabase();
$orders = $db->query('SELECT buyer, status FROM orders ORDER BY buyer')->fetchAll(PDO::FETCH_KEY_PAIR);
$units = $db->query('SELECT units FROM stock')->fetchColumn();
$charges = is_file("$directory/charges.json") ? json_decode(file_get_contents("$directory/charges.json"), true) : [];
$chargeCounts = array_count_values(array_column($charges, 'buyer'));

$violations = [];
if (count($orders) > 1) {
    $violations[] = 'oversell: ' . count($orders) . ' orders for 1 unit';
}
foreach ($chargeCounts as $buyer => $count) {
    if ($count > 1) {
        $violations[] = "duplicate-charge: buyer $buyer was charged $count times";
    }
}
foreach ($orders as $buyer => $status) {
    if ($status !== 'paid' || !isset($chargeCounts[$buyer])) {
        $violations[] = "lost-order: the order of buyer $buyer was not paid";
    }
}
// The request with index 0 is from buyer 1, and so on.
foreach (array_map('json_decode', file("$directory/responses.jsonl")) as $response) {
    $buyer = $response->request + 1;
    if ($response->status === 201 && !isset($orders[$buyer])) {
        $violations[] = "lost-order: buyer $buyer got status 201 and has no order";
    }
}
if ($units + count($orders) !== 1) {
    $violations[] = "wrong-stock: $units units are left after " . count($orders) . ' orders';
}
echo $violations ? "$violations[0]\n" : '';
exit($violations ? 1 : 0);
