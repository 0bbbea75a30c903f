<?php

declare(strict_types=1);

namespace App;

use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Support\Facades\DB;

/** The bug: the job leaves the queue only after the commit, so a worker killed in between pays again. */
class PayOrder implements ShouldQueue
{
    public function __construct(protected array $order)
    {
    }

    public function handle(): void
    {
        pay(DB::getPdo(), $this->order);
    }
}
