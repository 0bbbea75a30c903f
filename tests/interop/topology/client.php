<?php

// phpredis and Predis through Sentinel or Cluster. Usage: client.php sentinel|cluster

require 'Predis/Autoloader.php';
Predis\Autoloader::register();

$seed = getenv('REDIS_HOST') . ':' . getenv('REDIS_PORT');
if ($argv[1] === 'sentinel') {
    $sentinels = explode(',', getenv('REDIS_SENTINELS'));
    $options = ['replication' => 'sentinel', 'service' => 'mymaster'];
    $predis = new Predis\Client(array_map(fn ($address) => "tcp://$address", $sentinels), $options);
    $predis->getConnection()->setRetryWait(0);
    $sentinel = new RedisSentinel('127.0.0.1', (int) explode(':', $sentinels[0])[1]);
    $incrementWithPhpredis = function () use ($sentinel) {
        [$host, $port] = $sentinel->getMasterAddrByName('mymaster');
        ($redis = new Redis())->connect($host, (int) $port);
        return $redis->incr('b');
    };
    $changes = array_fill(0, 2, fn () => $sentinel->failover('mymaster'));
} else {
    $predis = new Predis\Client(["tcp://$seed"], ['cluster' => 'redis']);
    $cluster = new RedisCluster(null, [$seed]);
    $incrementWithPhpredis = fn () => $cluster->incr('b');
    $control = new Predis\Client("tcp://$seed");
    $makeChange = fn ($line) => fn () => $control->executeRaw(['DOUBLE', ...explode(' ', $line)]);
    $changes = array_map($makeChange, ['SLOT MIGRATE 3300 1', 'SLOT FINISH 3300', 'NODE FAILOVER 4']);
}
foreach ([fn () => null, ...$changes] as $index => $change) {
    $change();
    $counts = [$predis->incr('b'), $incrementWithPhpredis()];
    $counts === [2 * $index + 1, 2 * $index + 2] || throw new Exception("step $index gave " . json_encode($counts));
}
echo "passed\n";
