<?php

/** Laravel's queue, locks and limiters, once on each of its Redis clients. */

declare(strict_types=1);

use Illuminate\Cache\RedisLock;
use Illuminate\Container\Container;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Events\Dispatcher;
use Illuminate\Queue\Capsule\Manager;
use Illuminate\Queue\Events\JobFailed;
use Illuminate\Queue\Worker;
use Illuminate\Queue\WorkerOptions;
use Illuminate\Redis\RedisManager;

require 'Illuminate/autoload.php';
require 'Predis/autoload.php';

foreach (['phpredis', 'predis'] as $database => $client) {
    $app = new Container();
    $server = ['host' => getenv('REDIS_HOST'), 'port' => getenv('REDIS_PORT'), 'database' => $database];
    $app['redis'] = new RedisManager($app, $client, ['default' => $server]);
    $app['events'] = $app[Illuminate\Contracts\Events\Dispatcher::class] = new Dispatcher($app);
    $manager = new Manager($app);
    $manager->addConnection(['driver' => 'redis', 'queue' => 'jobs', 'retry_after' => 2, 'block_for' => 1]);
    $queue = $manager->getConnection('default');

    $handler = new class {
        public array $ran = [];

        public function fire($job, array $data): void
        {
            if ($data['kind'] === 'broken' || $data['kind'] === 'flaky' && $job->attempts() < 2) {
                throw new RuntimeException($data['kind']);
            }
            $this->ran[$data['kind']][] = $job->attempts();
            $job->delete();
        }
    };
    $app->instance('handler', $handler);
    $queue->later(2, 'handler', ['kind' => 'delayed']);
    foreach ([...array_fill(0, 20, 'plain'), 'flaky', 'broken'] as $kind) {
        $queue->push('handler', ['kind' => $kind, 'path' => 'a/b', 'note' => null]);
    }
    echo "queued: {$queue->size()}\n";

    $failure = '';
    $app['events']->listen(JobFailed::class, function (JobFailed $event) use (&$failure): void {
        $failure = "{$event->exception->getMessage()} after {$event->job->attempts()} attempts";
    });
    $reporter = new class ($app) extends Illuminate\Foundation\Exceptions\Handler implements ExceptionHandler {
        public function report(Throwable $error): void
        {
            in_array($error->getMessage(), ['broken', 'flaky'], true) || throw $error;
        }
    };
    $worker = new Worker($manager->getQueueManager(), $app['events'], $reporter, fn () => false);
    while ($queue->size() > 0) {
        $worker->runNextJob('default', 'jobs', new WorkerOptions(sleep: 0, maxTries: 3));
    }
    $ran = $handler->ran;
    printf("ran: %d plain, flaky on attempt %d, then %s\n", count($ran['plain']), $ran['flaky'][0], array_key_last($ran));
    echo "failed: $failure\n";

    $queue->push('handler', ['kind' => 'plain']);
    $queue->pop();
    do {
        $again = $queue->pop();
    } while ($again === null);
    echo "abandoned job came back on attempt {$again->attempts()}\n";

    $redis = $app['redis']->connection();
    [$mine, $theirs] = [new RedisLock($redis, 'lock', 60), new RedisLock($redis, 'lock', 60)];
    $steps = [$mine->acquire(), $theirs->acquire(), $theirs->release(), $mine->release()];
    echo 'lock: ', implode(' ', array_map('json_encode', $steps)), "\n";

    [$ok, $refused] = [fn () => 'ok', fn () => 'refused'];
    $throttled = fn () => $redis->throttle('calls')->allow(2)->every(60)->block(0)->then($ok, $refused);
    echo "throttle: {$throttled()} {$throttled()} {$throttled()}\n";
    $funnelled = fn (callable $work) => $redis->funnel('slots')->limit(1)->block(0)->then($work, $refused);
    echo 'funnel: ', $funnelled(fn () => 'ok ' . $funnelled($ok)), "\n";
}
