<?php

/** Reading orders from a stream through a consumer group. Each function returns [entry id => order]. */

declare(strict_types=1);

const RECLAIM_AFTER_MS = 60_000;

function createGroup(Redis $redis): void
{
    $redis->xGroup('CREATE', QUEUE, GROUP, '0', true);
}

function decodeEntries(array|false|null $entries): array
{
    return array_map(fn (array $fields) => json_decode($fields['order'], true), $entries ?: []);
}

function readNew(Redis $redis): array
{
    return decodeEntries($redis->xReadGroup(GROUP, workerName(), [QUEUE => '>'], 1, 2000)[QUEUE] ?? []);
}

/** Takes over an entry that some consumer read long ago and never acknowledged. */
function reclaim(Redis $redis): array
{
    $reply = $redis->rawCommand('XAUTOCLAIM', QUEUE, GROUP, workerName(), RECLAIM_AFTER_MS, '0', 'COUNT', 1);
    $entries = array_column($reply[1] ?? [], 1, 0);
    return decodeEntries(array_map(fn (array $fields) => [$fields[0] => $fields[1]], $entries));
}
