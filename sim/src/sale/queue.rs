//! The three queues that the designs use. They run on any [`Client`], simulated or real.

use crate::{Arg, Client, Error, Result, Script, Value};

/// What is added to a queue's key to name its list of dead letters.
pub const DEAD_LETTERS: &str = ":dead";

fn text(value: &Value) -> Result<String> {
    value.as_str().map(str::to_owned).ok_or_else(|| Error::unexpected(value))
}

/// The part of a nested reply at these indexes.
fn part<'a>(reply: &'a Value, path: &[usize]) -> Option<&'a Value> {
    path.iter().try_fold(reply, |value, &index| value.as_array()?.get(index))
}

/// A plain list. A job that has been popped exists only in its worker's memory.
#[derive(Clone, Copy, Debug)]
pub struct ListQueue<'a>(pub &'a str);

impl ListQueue<'_> {
    /// LPUSH, for a queue that is read with [`Self::wait`].
    pub async fn push(&self, client: &impl Client, job: &dyn Arg) -> Result {
        client.redis(&[&"LPUSH", &self.0, job]).await.map(drop)
    }

    /// BRPOP: the oldest job, or `None` if none comes in time.
    pub async fn wait(&self, client: &impl Client, seconds: u64) -> Result<Option<String>> {
        part(&client.redis(&[&"BRPOP", &self.0, &seconds]).await?, &[1]).map(text).transpose()
    }

    /// RPUSH, for a queue that is read with [`Self::poll`].
    pub async fn append(&self, client: &impl Client, job: &dyn Arg) -> Result {
        client.redis(&[&"RPUSH", &self.0, job]).await.map(drop)
    }

    /// LPOP: the oldest job, if there is one.
    pub async fn poll(&self, client: &impl Client) -> Result<Option<String>> {
        Ok(client.redis(&[&"LPOP", &self.0]).await?.as_str().map(str::to_owned))
    }

    /// Puts a job on the dead-letter list.
    pub async fn push_dead_letter(&self, client: &impl Client, job: &dyn Arg) -> Result {
        client.redis(&[&"RPUSH", &(self.0, DEAD_LETTERS), job]).await.map(drop)
    }
}

static RESERVE: Script = Script::new(
    "-- reserve a job
    for waiting = 2, 3 do
        for _, job in ipairs(redis.call('ZRANGEBYSCORE', KEYS[waiting], '-inf', ARGV[1])) do
            redis.call('ZREM', KEYS[waiting], job)
            redis.call('RPUSH', KEYS[1], job)
        end
    end
    local job = redis.call('LPOP', KEYS[1])
    if not job then return false end
    job = cjson.decode(job)
    job.attempts = job.attempts + 1
    local reserved = cjson.encode(job)
    redis.call('ZADD', KEYS[3], ARGV[2], reserved)
    return {reserved, job.data, job.attempts}",
);

static RELEASE: Script = Script::new(
    "-- delay a job
    redis.call('ZREM', KEYS[2], ARGV[1])
    return redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])",
);

/// A queue like Laravel's. A popped job waits in a sorted set of reservations, which returns it after 90 s.
///
/// Its keys are its name, alone and followed by `:delayed`, `:reserved` and [`DEAD_LETTERS`].
#[derive(Clone, Copy, Debug)]
pub struct ReservedQueue<'a>(pub &'a str);

/// A job from a [`ReservedQueue`].
#[derive(Clone, Debug)]
pub struct Reserved {
    /// What was pushed.
    pub data: String,
    /// How often it has been reserved, counting this time.
    pub attempts: u32,
    member: String,
}

impl ReservedQueue<'_> {
    /// How many tries a job gets.
    pub const TRIES: u32 = 5;
    /// The scripts that it runs.
    pub const SCRIPTS: [&'static Script; 2] = [&RESERVE, &RELEASE];
    const RESERVATION_MS: u64 = 90_000;

    /// Adds a job. Jobs must differ from each other.
    pub async fn push(&self, client: &impl Client, data: &str) -> Result {
        let job = format!(r#"{{"data":{},"attempts":0}}"#, serde_json::Value::from(data));
        ListQueue(self.0).append(client, &job).await
    }

    /// Requeues the jobs whose delay or reservation is over, then reserves the oldest job.
    pub async fn reserve(&self, client: &impl Client) -> Result<Option<Reserved>> {
        let now = client.now();
        let keys: [&dyn Arg; 3] = [&self.0, &(self.0, ":delayed"), &(self.0, ":reserved")];
        match RESERVE.run(client, &keys, &[&now, &(now + Self::RESERVATION_MS)]).await? {
            Value::Null => Ok(None),
            reply => match reply.as_array() {
                Some([member, data, Value::Int(attempts)]) => Ok(Some(Reserved {
                    data: text(data)?,
                    attempts: *attempts as u32,
                    member: text(member)?,
                })),
                _ => Err(Error::unexpected(&reply)),
            },
        }
    }

    /// Ends a job's reservation for good.
    pub async fn finish(&self, client: &impl Client, job: &Reserved) -> Result {
        client.redis(&[&"ZREM", &(self.0, ":reserved"), &job.member]).await.map(drop)
    }

    /// Has the job tried again after a delay, or dead-letters it if it has had all its tries.
    pub async fn release(&self, client: &impl Client, job: &Reserved, delay_ms: u64) -> Result {
        if job.attempts >= Self::TRIES {
            ListQueue(self.0).push_dead_letter(client, &job.data).await?;
            return self.finish(client, job).await;
        }
        client.count("retry");
        let keys: [&dyn Arg; 2] = [&(self.0, ":delayed"), &(self.0, ":reserved")];
        RELEASE.run(client, &keys, &[&job.member, &(client.now() + delay_ms)]).await.map(drop)
    }
}

/// A stream with one consumer group. An entry stays pending until it is acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct StreamGroup<'a>(pub &'a str);

/// An entry from a [`StreamGroup`].
#[derive(Clone, Debug, Hash)]
pub struct Entry {
    /// The id that the stream gave it.
    pub id: String,
    /// What was added.
    pub data: String,
}

impl StreamGroup<'_> {
    /// The group's name.
    pub const GROUP: &'static str = "workers";

    /// Creates the stream and the group unless they exist. The group reads what follows `start`: `$` or `0`.
    pub async fn create(&self, client: &impl Client, start: &str) -> Result {
        match client.redis(&[&"XGROUP", &"CREATE", &self.0, &Self::GROUP, &start, &"MKSTREAM"]).await {
            Err(error) if !error.has_code("BUSYGROUP") => Err(error),
            _ => Ok(()),
        }
    }

    /// Adds an entry.
    pub async fn add(&self, client: &impl Client, data: &dyn Arg) -> Result {
        client.redis(&[&"XADD", &self.0, &"*", &"data", data]).await.map(drop)
    }

    /// The next entry that nobody has read, or `None` if none comes in time.
    pub async fn read(&self, client: &impl Client, block_ms: u64) -> Result<Option<Entry>> {
        let (group, name) = (Self::GROUP, client.name());
        let command: [&dyn Arg; 11] = [
            &"XREADGROUP",
            &"GROUP",
            &group,
            &name,
            &"COUNT",
            &1,
            &"BLOCK",
            &block_ms,
            &"STREAMS",
            &self.0,
            &">",
        ];
        part(&client.redis(&command).await?, &[0, 1, 0]).map(Self::entry).transpose()
    }

    /// Takes over an entry that has been pending for `idle_ms`, if there is one.
    pub async fn reclaim(&self, client: &impl Client, idle_ms: u64) -> Result<Option<Entry>> {
        let command: [&dyn Arg; 8] =
            [&"XAUTOCLAIM", &self.0, &Self::GROUP, &client.name(), &idle_ms, &"0", &"COUNT", &1];
        part(&client.redis(&command).await?, &[1, 0]).map(Self::entry).transpose()
    }

    /// Acknowledges an entry.
    pub async fn ack(&self, client: &impl Client, entry: &Entry) -> Result {
        client.redis(&[&"XACK", &self.0, &Self::GROUP, &entry.id]).await.map(drop)
    }

    fn entry(entry: &Value) -> Result<Entry> {
        let field = |path| text(part(entry, path).unwrap_or(entry));
        Ok(Entry { id: field(&[0])?, data: field(&[1, 1])? })
    }
}
