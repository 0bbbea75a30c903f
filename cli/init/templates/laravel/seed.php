<?php

// Enqueues the jobs of one run. Two or three that compete for the same data are enough.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Support\Facades\Redis;

require __DIR__ . '/../vendor/autoload.php';
(require __DIR__ . '/../bootstrap/app.php')->make(Kernel::class)->bootstrap();

foreach ([1, 2] as $orderId) {
    // A sample job. For one of yours: ChargeOrder::dispatch($orderId)->onConnection('redis');
    dispatch(function () use ($orderId) {
        Redis::hincrby('charges', (string) $orderId, 1);
    })->onConnection('redis');
}
