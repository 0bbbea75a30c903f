<?php

// Exits with 0 if the result is correct, and otherwise prints `kind: detail`.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Support\Facades\Redis;

require __DIR__ . '/../vendor/autoload.php';
(require __DIR__ . '/../bootstrap/app.php')->make(Kernel::class)->bootstrap();

foreach ([1, 2] as $orderId) {
    $chargeCount = (int) Redis::hget('charges', (string) $orderId);
    if ($chargeCount !== 1) {
        $kind = $chargeCount > 1 ? 'duplicate-charge' : 'lost-order';
        echo "$kind: order $orderId was charged $chargeCount times\n";
        exit(1);
    }
}
