<?php

declare(strict_types=1);

namespace Redouble;

/**
 * A server on a free loopback port. It stops on `stop`, or when PHP exits. Times are in seconds.
 *
 * The fault methods take the filters `command`, `key`, `client`, `skip` and `times` as named arguments.
 */
final class Server
{
    public readonly string $url;
    public readonly string $host;
    public readonly int $port;
    /** @var array<string, string> The variables that point a client at this server, inherited ones included. */
    public readonly array $environment;
    /** @var list<string> The names of the inherited variables that `environment` replaces. */
    public readonly array $redirectedVariables;
    private readonly ?string $password;
    private readonly Process $process;
    private ?Connection $connection = null;

    /** @param array<string, string|int> $config Parameters of redis-server. */
    public function __construct(bool $frozen = false, ?int $seed = null, array $config = [])
    {
        // The pipe on standard input closes however this process ends, and the server then stops.
        $args = ['serve', '--stop-with-stdin', '--print-environment'];
        $settings = $config + ['port' => 0, 'clock' => $frozen ? 'frozen' : 'real'];
        foreach ($seed === null ? $settings : ['seed' => $seed] + $settings as $name => $value) {
            $args[] = "--$name=$value";
        }
        $this->process = new Process($args);
        $diagnostics = '';
        while (($line = $this->process->readLine()) !== null && !str_starts_with($line, '{')) {
            $diagnostics .= $line;
        }
        if ($line === null) {
            $this->process->wait();
            throw new \RuntimeException('redouble did not start: ' . trim($diagnostics));
        }
        [
            'url' => $this->url,
            'host' => $this->host,
            'port' => $this->port,
            'password' => $this->password,
            'environment' => $this->environment,
            'redirected' => $this->redirectedVariables,
        ] = json_decode($line, true, flags: JSON_THROW_ON_ERROR);
    }

    public function stop(): void
    {
        $this->connection = null;
        $this->process->terminate();
        $this->process->wait();
    }

    /** Runs any command. */
    public function command(string|int|float ...$args): mixed
    {
        if ($this->connection === null || $this->connection->wasClosed()) {
            $this->connection = new Connection($this->host, $this->port);
            if ($this->password !== null) {
                $this->connection->call('AUTH', $this->password);
            }
        }
        return $this->connection->call(...$args);
    }

    public function freezeClock(): void
    {
        $this->sendControl('CLOCK', 'FREEZE');
    }

    public function resumeClock(): void
    {
        $this->sendControl('CLOCK', 'RESUME');
    }

    /** Moves the clock forward. Every timer on the way has fired when this returns. */
    public function advance(float $seconds): void
    {
        $this->sendControl('CLOCK', 'ADVANCE', self::toMilliseconds($seconds));
    }

    public function setClock(float $unixSeconds): void
    {
        $this->sendControl('CLOCK', 'SET', self::toMilliseconds($unixSeconds));
    }

    /** Answers matching commands with `$error`, code first. Like the next four, returns the rule's id. */
    public function fail(string $error, string|int ...$match): int
    {
        return $this->addFault(['ERROR', $error], $match);
    }

    /** Runs matching commands after this much real time. */
    public function delay(float $seconds, string|int ...$match): int
    {
        return $this->addFault(['DELAY', self::toMilliseconds($seconds)], $match);
    }

    /** Closes the connection without running the command. */
    public function dropRequest(string|int ...$match): int
    {
        return $this->addFault(['DROP-REQUEST'], $match);
    }

    /** Runs the command, then closes the connection without answering. */
    public function dropReply(string|int ...$match): int
    {
        return $this->addFault(['DROP-REPLY'], $match);
    }

    /** Holds matching commands until `release`. */
    public function hold(string|int ...$match): int
    {
        return $this->addFault(['HOLD'], $match);
    }

    /** Runs the commands that a `hold` rule is holding, and returns their number. */
    public function release(int $rule): int
    {
        return $this->sendControl('RELEASE', $rule);
    }

    public function removeFault(int $rule): void
    {
        $this->sendControl('FAULT', 'DEL', $rule);
    }

    public function clearFaults(): void
    {
        $this->sendControl('FAULT', 'CLEAR');
    }

    /** Waits until `$count` clients are blocked. Returns false at the timeout. */
    public function waitBlocked(int $count = 1, float $timeout = 5): bool
    {
        return $this->sendControl('WAIT', 'BLOCKED', $count, self::toMilliseconds($timeout)) === 1;
    }

    /** Waits until `$count` clients are held. Returns false at the timeout. */
    public function waitHeld(int $count = 1, float $timeout = 5): bool
    {
        return $this->sendControl('WAIT', 'HELD', $count, self::toMilliseconds($timeout)) === 1;
    }

    /** Disconnects the clients, and refuses new ones for this much real time. Zero ends an outage. */
    public function outage(float $seconds): void
    {
        $this->sendControl('OUTAGE', self::toMilliseconds($seconds));
    }

    public function save(string $name): void
    {
        $this->sendControl('SAVE', $name);
    }

    public function restore(string $name): void
    {
        $this->sendControl('RESTORE', $name);
    }

    public function reset(): void
    {
        $this->sendControl('RESET');
    }

    public function startJournal(): void
    {
        $this->sendControl('JOURNAL', 'START');
    }

    public function stopJournal(): void
    {
        $this->sendControl('JOURNAL', 'STOP');
    }

    /** @return array{entries: list<array<string, mixed>>, dropped: int} The reply of DOUBLE JOURNAL READ. */
    public function journal(): array
    {
        $parseMap = fn (array $flat): array => array_column(array_chunk($flat, 2), 1, 0);
        $journal = $parseMap($this->command('DOUBLE', 'JOURNAL', 'READ'));
        return ['entries' => array_map($parseMap, $journal['entries']), 'dropped' => $journal['dropped']];
    }

    /**
     * @param list<string|int> $action
     * @param array<string|int> $match
     */
    private function addFault(array $action, array $match): int
    {
        foreach ($match as $name => $value) {
            array_push($action, $name, $value);
        }
        return $this->sendControl('FAULT', 'ADD', ...$action);
    }

    private function sendControl(string|int ...$args): int
    {
        return (int) $this->command('DOUBLE', ...$args);
    }

    private static function toMilliseconds(float $seconds): int
    {
        return (int) round($seconds * 1000);
    }
}
