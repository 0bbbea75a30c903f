<?php

namespace Redouble\Tests;

use PHPUnit\Framework\AssertionFailedError;
use PHPUnit\Framework\TestCase;
use Redis;
use Redouble\PHPUnit\UsesRedouble;
use Redouble\ReplyError;
use Redouble\Server;

final class UsesRedoubleTest extends TestCase
{
    use UsesRedouble;

    private Redis $redis;

    protected function createRedouble(): Server
    {
        return new Server(frozen: true, config: ['requirepass' => 'p@ss']);
    }

    protected function setUp(): void
    {
        $this->redis = new Redis();
        $this->redis->connect($_ENV['REDIS_HOST'], (int) $_SERVER['REDIS_PORT']);
        $this->redis->auth(getenv('REDIS_PASSWORD'));
        $this->assertSame(1, $this->redis->incr('tests-on-this-server'));
    }

    public function testALockExpires(): void
    {
        $this->assertTrue($this->redis->set('lock', 'first', ['NX', 'PX' => 5000]));
        $this->redouble->advance(4.999);
        $this->assertFalse($this->redis->set('lock', 'second', ['NX', 'PX' => 5000]));
        $this->redouble->advance(0.001);
        $this->assertTrue($this->redis->set('lock', 'second', ['NX', 'PX' => 5000]));
    }

    public function testFaultsAndTheJournal(): void
    {
        $this->redouble->startJournal();
        $this->redouble->fail('ERR staged', command: 'SET', times: 1);
        $this->assertFalse($this->redis->set('key', 'first'));
        $this->assertTrue($this->redis->set('key', 'second'));
        $this->assertSame(['SET', 'key', 'second'], $this->redouble->journal()['entries'][1]['command']);
    }

    public function testCommandsSurviveLargeRepliesAndAKilledConnection(): void
    {
        $value = str_repeat("a\r\n", 300_000);
        $this->redouble->command('SET', 'key', $value);
        $this->redis->rawCommand('CLIENT', 'KILL', 'TYPE', 'normal');
        $this->redis->ping();
        $this->assertSame([$value, null], $this->redouble->command('MGET', 'key', 'absent'));
        $this->expectException(ReplyError::class);
        $this->redouble->restore('missing');
    }

    public function testAWrongSettingIsNamed(): void
    {
        $this->expectExceptionMessage('no-such');
        new Server(config: ['no-such' => 1]);
    }

    public function testSearchesFailWithTheStoryAndTheTimeline(): void
    {
        $this->hunt('plans/ok.toml', runs: 3, keepGoing: true);
        $this->assertStringContainsString('proved', $this->prove('plans/ok.toml', maxFaults: 0));
        $message = '';
        try {
            $this->hunt('plans/bug.toml', faults: []);
        } catch (AssertionFailedError $failure) {
            $message = $failure->getMessage();
        }
        $this->assertStringContainsString('SET count 1', $message);
        $this->assertSame(1, preg_match('/^Timeline: (\S+)html$/m', $message, $match), $message);
        $this->assertFileExists("$match[1]html");
        $this->expectException(AssertionFailedError::class);
        $this->expectExceptionMessage('lost-update');
        $this->replay("$match[1]json");
    }
}
