#!/bin/sh
# Increments a counter: atomically if the first argument is `atomic`, or else with a lost-update race.
if [ "$1" = atomic ]; then
    redis-cli -u "$REDIS_URL" INCR count
else
    count=$(redis-cli -u "$REDIS_URL" GET count)
    redis-cli -u "$REDIS_URL" SET count $((count + 1))
fi
redis-cli -u "$REDIS_URL" INCR finished
