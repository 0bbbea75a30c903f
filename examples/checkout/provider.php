<?php

/** A mock of the payment provider. It records a charge, unless an earlier one has the same idempotency key. */

declare(strict_types=1);

$path = getenv('REDOUBLE_DIR') . '/charges.json';
$charges = is_file($path) ? json_decode(file_get_contents($path), true) : [];
$key = $_SERVER['HTTP_IDEMPOTENCY_KEY'] ?? 'charge-' . count($charges);
$charges[$key] ??= json_decode(file_get_contents('php://input'), true);
file_put_contents($path, json_encode($charges));
http_response_code(201);
echo json_encode(['id' => $key]);
