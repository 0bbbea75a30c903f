<?php

/** The repair: old entries are reclaimed, and since they may then come twice, paying is safe to repeat. */

declare(strict_types=1);

require __DIR__ . '/../shop/shop.php';
require __DIR__ . '/../shop/streams.php';
require __DIR__ . '/pool.php';

runPool(fn (Redis $redis) => reclaim($redis) ?: readNew($redis), 'payOnce');
