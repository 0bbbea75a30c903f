<?php

return [
    'default' => 'sync',
    'connections' => ['redis' => ['driver' => 'redis', 'queue' => 'default', 'retry_after' => 90]],
];
