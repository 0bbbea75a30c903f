//! Locks in Redis. They run on any [`Client`], simulated or real.

use crate::{Arg, Client, Result, Script};

static UNLOCK: Script = Script::new(
    "-- unlock if still ours
    if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end
    return 0",
);

static TAKE_SLOT: Script = Script::new(
    "-- take a free slot
    for slot, holder in ipairs(redis.call('MGET', unpack(KEYS))) do
        if not holder then
            redis.call('SET', KEYS[slot], ARGV[1], 'PX', ARGV[2])
            return slot
        end
    end
    return false",
);

/// A key that was set to a random token, and that expires unless it is released first.
#[derive(Debug)]
#[must_use = "a lock that is not released stays until it expires"]
pub struct Lock<Key> {
    key: Key,
    token: String,
}

/// The scripts that locks run.
pub const SCRIPTS: [&Script; 2] = [&UNLOCK, &TAKE_SLOT];

impl<Key: Arg> Lock<Key> {
    /// One SET NX PX. Returns `None` if the lock is busy.
    pub async fn try_acquire(client: &impl Client, key: Key, ttl_ms: u64) -> Result<Option<Self>> {
        Self::acquire(client, key, ttl_ms, 1, 0).await
    }

    /// SET NX PX, up to `tries` times and `gap_ms` apart. Returns `None` if the lock stayed busy.
    pub async fn acquire(
        client: &impl Client,
        key: Key,
        ttl_ms: u64,
        tries: u32,
        gap_ms: u64,
    ) -> Result<Option<Self>> {
        let token = client.token().await;
        for tried in 0..tries {
            if tried > 0 {
                client.sleep(gap_ms).await;
            }
            if !client.redis(&[&"SET", &key, &token, &"NX", &"PX", &ttl_ms]).await?.is_null() {
                return Ok(Some(Self { key, token }));
            }
        }
        Ok(None)
    }

    /// Takes the only slot of a scripted concurrency limiter, trying every 250 ms as Laravel does. Returns `None` if
    /// the slot is still taken after `wait_ms`.
    pub async fn funnel(client: &impl Client, key: Key, ttl_ms: u64, wait_ms: u64) -> Result<Option<Self>> {
        const RETRY_INTERVAL_MS: u64 = 250;
        let token = client.token().await;
        for attempt in 0..=wait_ms / RETRY_INTERVAL_MS {
            if attempt > 0 {
                client.sleep(RETRY_INTERVAL_MS).await;
            }
            if !TAKE_SLOT.run(client, &[&key], &[&token, &ttl_ms]).await?.is_null() {
                return Ok(Some(Self { key, token }));
            }
        }
        Ok(None)
    }

    /// Deletes the key if it still holds this lock's token.
    pub async fn release(self, client: &impl Client) -> Result {
        UNLOCK.run(client, &[&self.key], &[&self.token]).await.map(drop)
    }
}
