<?php

/** Resets the shop: one unit, and no orders. A buyer can have one order. */

declare(strict_types=1);

require __DIR__ . '/shop.php';

connectDatabase('')->exec('CREATE DATABASE IF NOT EXISTS ' . DATABASE);
connectDatabase()->exec(<<<'SQL'
    CREATE TABLE IF NOT EXISTS stock (id INT PRIMARY KEY, units INT);
    CREATE TABLE IF NOT EXISTS orders (buyer INT PRIMARY KEY, status VARCHAR(10));
    DELETE FROM orders;
    REPLACE INTO stock VALUES (1, 1);
    SQL);
