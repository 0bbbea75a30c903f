<?php

/**
 * Pays for orders under a lock on the buyer, on Predis.
 *
 * It has two bugs. A worker that stalls past its lock writes back a stale balance, and an order that
 * has been popped exists only in this process.
 */

declare(strict_types=1);

require 'Predis/autoload.php';
require __DIR__ . '/../shop/shop.php';

const RELEASE = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0";

$redis = new Predis\Client(getenv('REDIS_URL') ?: null);
$db = database();

for ($jobs = 0; $jobs < 1000;) {
    [, $payload] = $redis->brpop([QUEUE], 5) ?? [null, null];
    if ($payload === null) {
        continue;
    }
    $jobs++;
    $order = json_decode($payload, true);
    $lock = "lock:user:{$order['user']}";
    $token = bin2hex(random_bytes(8));

    // Predis answers SET with a status object, so a test for === 'OK' would never pass.
    for ($try = 1; $redis->set($lock, $token, 'NX', 'PX', 5000) === null; $try++) {
        if ($try === 3) {
            $redis->lpush(QUEUE, [$payload]);
            continue 2;
        }
        usleep(500_000);
    }

    $balance = sql($db, 'SELECT balance FROM accounts WHERE id = ?', $order['user'])->fetchColumn();
    sleep(2); // The work: a fraud check, say.
    $db->beginTransaction();
    $status = settle($db, $order, $balance);
    $db->commit();
    echo "order {$order['id']} $status\n";

    $redis->eval(RELEASE, 1, $lock, $token);
}
