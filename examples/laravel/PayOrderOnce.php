<?php

declare(strict_types=1);

namespace App;

use Illuminate\Support\Facades\DB;

/** The repair: the same transaction records that the order is finished, and a repeat does nothing. */
class PayOrderOnce extends PayOrder
{
    public function handle(): void
    {
        payOnce(DB::getPdo(), $this->order);
    }
}
