<?php

/** A forking stream consumer on phpredis. The bug: nothing takes over the entries of one that dies. */

declare(strict_types=1);

require __DIR__ . '/../shop/shop.php';
require __DIR__ . '/../shop/streams.php';
require __DIR__ . '/pool.php';

runPool('readNew', 'pay');
