<?php

return ['redis' => ['default' => ['host' => env('REDIS_HOST'), 'port' => env('REDIS_PORT')]]];
