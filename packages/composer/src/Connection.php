<?php

declare(strict_types=1);

namespace Redouble;

/**
 * A minimal RESP2 client for the control commands, so that the package has no dependency.
 *
 * @internal
 */
final class Connection
{
    /** @var resource */
    private $socket;

    public function __construct(string $host, int $port)
    {
        $address = str_contains($host, ':') ? "[$host]:$port" : "$host:$port";
        $this->socket = stream_socket_client("tcp://$address")
            ?: throw new \RuntimeException("cannot connect to redouble at $address");
        stream_set_timeout($this->socket, -1);
    }

    public function call(string|int|float ...$args): mixed
    {
        $encode = fn (string|int|float $arg): string => '$' . strlen((string) $arg) . "\r\n$arg\r\n";
        fwrite($this->socket, '*' . count($args) . "\r\n" . implode('', array_map($encode, $args)));
        $reply = $this->readReply();
        return $reply instanceof ReplyError ? throw $reply : $reply;
    }

    public function wasClosed(): bool
    {
        // `feof` would wait for data on a blocking socket.
        stream_set_blocking($this->socket, false);
        $wasClosed = fread($this->socket, 1) !== '' || feof($this->socket);
        stream_set_blocking($this->socket, true);
        return $wasClosed;
    }

    private function readReply(): mixed
    {
        $line = (string) fgets($this->socket);
        $text = substr($line, 1, -2);
        return match ($line[0] ?? '') {
            '+' => $text,
            '-' => new ReplyError($text),
            ':' => (int) $text,
            '$' => $text === '-1' ? null : substr((string) stream_get_contents($this->socket, (int) $text + 2), 0, -2),
            '*' => $text === '-1' ? null : array_map($this->readReply(...), array_fill(0, (int) $text, null)),
            default => throw new \RuntimeException("expected a RESP2 reply from redouble, got '$line'"),
        };
    }
}
