<?php

declare(strict_types=1);

const MAX_CHILDREN = 3;

/**
 * Forks a child to pay for each order that $next returns, and to acknowledge it.
 * On SIGTERM it still starts an entry that it has read, and waits for its children.
 */
function runPool(callable $next, callable $pay): void
{
    $stopping = false;
    pcntl_async_signals(true);
    pcntl_signal(SIGTERM, function () use (&$stopping) {
        $stopping = true;
    });

    $redis = phpredis();
    $children = 0;
    while (!$stopping) {
        foreach ($next($redis) as $entry => $order) {
            if (pcntl_fork() === 0) {
                // Children that shared the parent's connection would read each other's replies.
                $pay(database(), $order);
                phpredis()->xAck(QUEUE, GROUP, [$entry]);
                exit(0);
            }
            $children++;
        }
        while ($children > 0 && pcntl_wait($status, $children < MAX_CHILDREN ? WNOHANG : 0) > 0) {
            $children--;
        }
    }
    while ($children > 0) {
        $children -= (int) (pcntl_wait($status) > 0);
    }
}
