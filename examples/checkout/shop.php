<?php

/** The connections that the endpoint, the worker, the seed and the check share. */

declare(strict_types=1);

const DATABASE = 'redouble_checkout';
const QUEUE = 'orders';
const PRICE = 60;

function connectDatabase(string $name = DATABASE): PDO
{
    $address = 'host=' . getenv('DB_HOST') . ';port=' . getenv('DB_PORT');
    return new PDO("mysql:$address;dbname=$name", getenv('DB_USERNAME') ?: 'root', getenv('DB_PASSWORD') ?: '');
}

function connectRedis(): Redis
{
    $redis = new Redis();
    $redis->connect(getenv('REDIS_HOST'), (int) getenv('REDIS_PORT'));
    return $redis;
}

/**
 * Charges the buyer, and retries until the payment provider confirms it.
 *
 * @param list<string> $headers
 */
function chargeBuyer(int $buyer, array $headers = []): void
{
    $context = stream_context_create(['http' => [
        'method' => 'POST',
        'header' => ['Content-Type: application/json', ...$headers],
        'content' => json_encode(['buyer' => $buyer, 'amount' => PRICE]),
    ]]);
    while (@file_get_contents(getenv('PAY_URL') . '/charges', context: $context) === false) {
        sleep(1);
    }
}
