<?php

return ['default' => env('CACHE_DRIVER', 'file'), 'stores' => ['array' => ['driver' => 'array']]];
