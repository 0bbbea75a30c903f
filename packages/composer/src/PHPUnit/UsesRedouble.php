<?php

declare(strict_types=1);

namespace Redouble\PHPUnit;

use PHPUnit\Framework\Attributes\After;
use PHPUnit\Framework\Attributes\Before;
use Redouble\Process;
use Redouble\Server;

/** Gives each test a new server in `$this->redouble`, before `setUp`, and the `hunt`, `prove` and `replay` assertions. */
trait UsesRedouble
{
    protected Server $redouble;
    /** @var list<\Closure(): void> */
    private array $redoubleCleanups = [];

    /** Override this to pass settings. */
    protected function createRedouble(): Server
    {
        return new Server();
    }

    /** @before */
    #[Before]
    protected function startRedouble(): void
    {
        static $reportedNames = [];
        $this->redouble = $this->createRedouble();
        $this->redoubleCleanups[] = $this->redouble->stop(...);
        foreach ($this->redouble->environment as $name => $value) {
            $previous = getenv($name);
            $this->redoubleCleanups[] = fn () => self::setRedoubleVariable($name, $previous);
            self::setRedoubleVariable($name, $value);
        }
        if ($names = array_diff($this->redouble->redirectedVariables, $reportedNames)) {
            $reportedNames = [...$reportedNames, ...$names];
            $message = 'redouble: redirected to the test server: ' . implode(', ', $names) . "\n";
            // PHPUnit fails an isolated test that writes to standard error.
            if (!function_exists('__phpunit_run_isolated_test')) {
                file_put_contents('php://stderr', $message);
            }
        }
    }

    /** @after */
    #[After]
    protected function stopRedouble(): void
    {
        while ($cleanup = array_pop($this->redoubleCleanups)) {
            $cleanup();
        }
    }

    /**
     * Asserts that the verdict of `redouble hunt` is `held`, and returns its summary.
     *
     * @param string|int|bool|list<string> $flags Named arguments, such as `runs: 50, faults: ['crash']`.
     */
    protected function hunt(string $plan, string|int|bool|array ...$flags): string
    {
        return $this->assertRedoubleSucceeds('hunt', $plan, $flags);
    }

    /**
     * Asserts that the verdict of `redouble prove` is `proved`, and returns its summary.
     *
     * @param string|int|bool|list<string> $flags Named arguments, such as `maxFaults: 2`.
     */
    protected function prove(string $plan, string|int|bool|array ...$flags): string
    {
        return $this->assertRedoubleSucceeds('prove', $plan, $flags);
    }

    /** Asserts that the violation saved in `$trace` no longer occurs. */
    protected function replay(string $trace): string
    {
        return $this->assertRedoubleSucceeds('replay', $trace, []);
    }

    /** @param array<string|int|bool|list<string>> $flags */
    private function assertRedoubleSucceeds(string $command, string $path, array $flags): string
    {
        $args = [$command, '--timelines'];
        foreach (array_filter($flags, fn ($value) => $value !== false) as $name => $value) {
            $flag = '--' . strtolower((string) preg_replace('/[A-Z]/', '-$0', (string) $name));
            $text = is_array($value) ? (implode(',', $value) ?: 'none') : $value;
            $args[] = $value === true ? $flag : "$flag=$text";
        }
        $process = new Process([...$args, '--', $path]);
        $output = '';
        while (($line = $process->readLine()) !== null) {
            $output .= $line;
        }
        $status = $process->wait();
        if ($status !== 0) {
            self::fail("redouble exited with status $status\n$output");
        }
        $this->addToAssertionCount(1);
        return $output;
    }

    /** Frameworks read `getenv`, `$_ENV` or `$_SERVER`. `false` unsets the variable. */
    private static function setRedoubleVariable(string $name, string|false $value): void
    {
        putenv($value === false ? $name : "$name=$value");
        unset($_ENV[$name], $_SERVER[$name]);
        if ($value !== false) {
            $_ENV[$name] = $_SERVER[$name] = $value;
        }
    }
}
