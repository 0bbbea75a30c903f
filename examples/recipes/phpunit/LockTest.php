<?php

// Run with: redouble run -- phpunit LockTest.php

namespace Recipes;

use PHPUnit\Framework\TestCase;
use Redis;

final class LockTest extends TestCase
{
    private Redis $redis;

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->redis->connect(getenv('REDIS_HOST'), (int) getenv('REDIS_PORT'));
        $this->redis->rawCommand('DOUBLE', 'RESET');
        $this->redis->rawCommand('DOUBLE', 'CLOCK', 'FREEZE');
    }

    public function testALockIsFreeAfterItsTtl(): void
    {
        $this->assertTrue($this->redis->set('lock', 'first', ['NX', 'PX' => 5000]));
        $this->assertFalse($this->redis->set('lock', 'second', ['NX', 'PX' => 5000]));
        $this->redis->rawCommand('DOUBLE', 'CLOCK', 'ADVANCE', 5000);
        $this->assertTrue($this->redis->set('lock', 'second', ['NX', 'PX' => 5000]));
    }

    public function testAWriteFailsWhenMemoryIsFull(): void
    {
        $this->redis->rawCommand('DOUBLE', 'FAULT', 'ADD', 'ERROR', 'OOM command not allowed', 'COMMAND', 'SET');
        $this->expectExceptionMessage('OOM');
        $this->redis->set('lock', 'first');
    }
}
