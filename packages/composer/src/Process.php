<?php

declare(strict_types=1);

namespace Redouble;

/**
 * A `redouble` process whose standard output and error share one pipe.
 *
 * @internal
 */
final class Process
{
    /** @var resource|null */
    private $handle;
    /** @var array<int, resource> */
    private array $pipes = [];

    /** @param list<string> $args */
    public function __construct(array $args)
    {
        $command = ['/bin/sh', dirname(__DIR__) . '/bin/redouble', ...$args];
        $this->handle = proc_open($command, [['pipe', 'r'], ['pipe', 'w'], ['redirect', 1]], $this->pipes)
            ?: throw new \RuntimeException('cannot start redouble');
    }

    /** Returns the next line of output, or null at its end. */
    public function readLine(): ?string
    {
        $line = fgets($this->pipes[1]);
        return $line === false ? null : $line;
    }

    /** Closes standard input, and returns the exit status, or -1 if it was already returned. */
    public function wait(): int
    {
        $handle = $this->handle;
        $this->handle = null;
        return $handle === null ? -1 : proc_close($handle);
    }

    public function terminate(): void
    {
        if ($this->handle !== null) {
            proc_terminate($this->handle);
        }
    }
}
