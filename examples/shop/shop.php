<?php

/** The shop that the PHP examples share: its connections, and the ways to pay for an order. */

declare(strict_types=1);

const DATABASE = 'redouble_shop';
const OPENING_BALANCE = 100_000;
const OPENING_STOCK = 100;
const SELLER = 0;
const QUEUE = 'orders';
const GROUP = 'payers';

function database(string $name = DATABASE): PDO
{
    $host = getenv('DB_HOST') ?: '127.0.0.1';
    $port = getenv('DB_PORT') ?: 3306;
    $user = getenv('DB_USERNAME') ?: 'root';
    return new PDO("mysql:host=$host;port=$port;dbname=$name", $user, getenv('DB_PASSWORD') ?: '');
}

function phpredis(): Redis
{
    $redis = new Redis();
    $redis->connect(getenv('REDIS_HOST') ?: '127.0.0.1', (int) (getenv('REDIS_PORT') ?: 6379));
    return $redis;
}

/** A name that survives a restart. */
function workerName(): string
{
    return 'worker-' . (getenv('REDOUBLE_WORKER') ?: 0);
}

function sql(PDO $db, string $statement, int|string ...$values): PDOStatement
{
    $query = $db->prepare($statement);
    foreach ($values as $index => $value) {
        $query->bindValue($index + 1, $value, is_int($value) ? PDO::PARAM_INT : PDO::PARAM_STR);
    }
    $query->execute();
    return $query;
}

/** Turns arguments such as "1:60000" into orders: user 1 buys one unit for 60,000. */
function parseOrders(array $arguments): array
{
    $orders = [];
    foreach ($arguments as $index => $argument) {
        [$user, $price] = array_map('intval', explode(':', $argument));
        $orders[] = ['id' => $index + 1, 'user' => $user, 'price' => $price];
    }
    return $orders;
}

/** Records an order as pending, unless it is already there. */
function accept(PDO $db, array $order): void
{
    sql($db, "INSERT IGNORE INTO orders VALUES (?, ?, ?, 'pending')", ...array_values($order));
}

/** Finishes an order, given the buyer's balance. Call it inside a transaction. */
function settle(PDO $db, array $order, int $balance): string
{
    $paid = $balance >= $order['price']
        && sql($db, 'UPDATE stock SET units = units - 1 WHERE units > 0')->rowCount() === 1;
    if ($paid) {
        sql($db, 'UPDATE accounts SET balance = ? WHERE id = ?', $balance - $order['price'], $order['user']);
        sql($db, 'UPDATE accounts SET balance = balance + ? WHERE id = ?', $order['price'], SELLER);
        sql($db, 'INSERT INTO deliveries VALUES (?, ?, ?)', ...array_values($order));
    }
    $status = $paid ? 'paid' : 'refused';
    sql($db, 'UPDATE orders SET status = ? WHERE id = ?', $status, $order['id']);
    return $status;
}

/** Locks the two accounts in ascending order, so that payments cannot deadlock. Returns the buyer's balance. */
function lockAccounts(PDO $db, array $order): int
{
    $statement = 'SELECT id, balance FROM accounts WHERE id IN (?, ?) ORDER BY id FOR UPDATE';
    return sql($db, $statement, SELLER, $order['user'])->fetchAll(PDO::FETCH_KEY_PAIR)[$order['user']];
}

/** Safe against other payments, but it pays again if the same order comes again. */
function pay(PDO $db, array $order): void
{
    $db->beginTransaction();
    $status = settle($db, $order, lockAccounts($db, $order));
    $db->commit();
    echo "order {$order['id']} $status\n";
}

/** Safe to repeat: the order's own row, locked first, says whether there is anything left to do. */
function payOnce(PDO $db, array $order): void
{
    $db->beginTransaction();
    $status = sql($db, 'SELECT status FROM orders WHERE id = ? FOR UPDATE', $order['id'])->fetchColumn();
    $status = $status === 'pending' ? settle($db, $order, lockAccounts($db, $order)) : "was already $status";
    $db->commit();
    echo "order {$order['id']} $status\n";
}
