<?php

/** What `php artisan queue:work --tries=5 --backoff=2` runs. */

declare(strict_types=1);

$app = require __DIR__ . '/app.php';
$options = new Illuminate\Queue\WorkerOptions(backoff: 2, maxTries: 5);
$status = $app['queue.worker']->daemon('redis', QUEUE, $options);
exit($status);
