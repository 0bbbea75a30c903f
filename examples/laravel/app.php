<?php

/** The least of a Laravel application that has a Redis queue and a database. */

declare(strict_types=1);

use Illuminate\Config\Repository;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Foundation\Application;
use Illuminate\Foundation\Exceptions\Handler;
use Illuminate\Support\Facades\Facade;

require 'Illuminate/autoload.php';
require __DIR__ . '/../shop/shop.php';
require __DIR__ . '/PayOrder.php';
require __DIR__ . '/PayOrderOnce.php';

$app = new Application(__DIR__);
$app->instance('config', new Repository([
    'database' => [
        'default' => 'mysql',
        'connections' => [
            'mysql' => [
                'driver' => 'mysql',
                'host' => env('DB_HOST', '127.0.0.1'),
                'port' => env('DB_PORT', 3306),
                'database' => DATABASE,
                'username' => env('DB_USERNAME', 'root'),
                'password' => env('DB_PASSWORD', ''),
            ],
        ],
        'redis' => [
            'client' => 'phpredis',
            'default' => ['host' => env('REDIS_HOST', '127.0.0.1'), 'port' => env('REDIS_PORT', 6379)],
        ],
    ],
    'logging' => ['default' => 'errorlog', 'channels' => ['errorlog' => ['driver' => 'errorlog']]],
    'queue' => [
        'default' => 'redis',
        'connections' => ['redis' => ['driver' => 'redis', 'queue' => QUEUE, 'retry_after' => 90]],
    ],
]));
$app->singleton(ExceptionHandler::class, Handler::class);
$app->register(Illuminate\Bus\BusServiceProvider::class);
$app->register(Illuminate\Database\DatabaseServiceProvider::class);
$app->register(Illuminate\Queue\QueueServiceProvider::class);
$app->register(Illuminate\Redis\RedisServiceProvider::class);
Facade::setFacadeApplication($app);

return $app;
