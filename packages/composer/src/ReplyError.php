<?php

declare(strict_types=1);

namespace Redouble;

/** The server answered with an error. */
final class ReplyError extends \RuntimeException
{
}
