//! Small random programs over every command family, scripts, SQL, sleeps, clocks and tokens.

use redouble_sim::search::Rng;
use redouble_sim::sql::{Column, Statement, Table};
use redouble_sim::{Arg, Client, FaultKind, Faults, Io, Model, Result, Value};

pub static ROWS: Table = Table::new("rows", &["value"]);
pub const VALUE: Column = Column(0);

const SLEEPS_MS: [u64; 3] = [10, 300, 1500];
const TTLS_MS: [u64; 3] = [30, 1000, 5000];
const THRESHOLDS_MS: [u64; 2] = [200, 2000];

/// The commands of each family. `$ttl`, `$token` and `$n` are replaced by a TTL, the token and the process's number.
const FAMILIES: [&[&str]; 11] = [
    &["GET a", "SET a $n", "INCR a", "DEL a", "SET a $n NX", "GETDEL a", "APPEND a $n", "SETBIT a 7 1"],
    &[
        "SET a $n NX PX $ttl",
        "SET a $n PX $ttl",
        "PEXPIRE a $ttl",
        "EXISTS a",
        "GET a",
        "PERSIST a",
        "RENAME a b",
        "TTL b",
    ],
    &[
        "RPUSH list $n",
        "LPOP list",
        "BLPOP list 1",
        "LLEN list",
        "BLMOVE list done LEFT RIGHT 0.2",
        "LRANGE list 0 -1",
    ],
    &[
        "HSET hash $n 1",
        "HGETALL hash",
        "HINCRBY hash 1 1",
        "HPEXPIRE hash $ttl FIELDS 1 1",
        "HGET hash 1",
        "HLEN hash",
    ],
    &["SADD set m$n", "SMEMBERS set", "SREM set m1", "SCARD set", "SET key$n 1", "KEYS key*", "PFADD log $n"],
    &[
        "ZADD zset $n m$n",
        "ZADD zset 1 $token",
        "ZRANK zset $token",
        "ZCARD zset",
        "BZPOPMIN zset 0.2",
        "ZINCRBY zset 2 m1",
    ],
    &[
        "XADD stream $n-* job $n",
        "XREADGROUP GROUP group c$n BLOCK 300 STREAMS stream >",
        "XACK stream group 0-1",
        "XAUTOCLAIM stream group c$n $ttl 0 JUSTID",
        "XLEN stream",
        "XPENDING stream group",
    ],
    &["SET a $token NX PX $ttl", "GET a", "EVAL $unlock 1 a $token", "EVAL $increment 1 b $ttl", "GET b"],
    &["WATCH a", "INCR a", "GET a", "MULTI; INCR a; EXEC", "WATCH a; MULTI; SET a $n; EXEC"],
    &["PUBLISH channel $n", "SUBSCRIBE channel", "SET a $n"],
    &["SET a $n PX $ttl", "PEXPIRE a $ttl GT", "EXISTS a"],
];
const UNLOCK: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";
const INCREMENT: &str = "local count = redis.call('INCR', KEYS[1]) if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end return count";

#[derive(Clone, Debug)]
pub enum Instruction {
    Redis {
        commands: &'static str,
        ttl_ms: u64,
    },
    Sql(Vec<Statement>),
    Sleep(u64),
    SleepBetween(u64),
    /// Observes whether this long has passed since the process started.
    ReadClock(u64),
    /// Observes whether the key `a` has less than this left.
    ReadTtl(u64),
    Random,
    CallService,
    /// Runs an instruction with a timeout.
    Timeout(u64, Box<Instruction>),
    /// Runs an instruction and a sleep at once.
    Join(u64, Box<Instruction>),
    /// Runs an instruction under `Io::summarize`.
    Summarize(Box<Instruction>),
    /// Skips the next instruction if the latest observation was null or 0.
    SkipIfEmpty,
}

#[derive(Clone, Debug)]
pub struct Program {
    pub processes: Vec<Vec<Instruction>>,
    pub faults: Faults,
    pub max_faults: u32,
}

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    rng.pick(items).unwrap().clone()
}

fn generate_statements(rng: &mut Rng) -> Vec<Statement> {
    let generate_statement = |rng: &mut Rng| {
        let id = rng.between(1, 3) as i64;
        let lock_first = ROWS.lock_first(VALUE.equals(0), 1);
        let increment = ROWS.update(id).add(VALUE, 1).into();
        pick(
            rng,
            &[
                ROWS.select(id),
                ROWS.lock(id),
                increment,
                increment,
                ROWS.insert(id, &[5]),
                ROWS.delete(id),
                ROWS.lock(id).for_share(),
                ROWS.lock(id).nowait(),
                lock_first.skip_locked(),
            ],
        )
    };
    match rng.below(3) {
        0 => vec![
            pick(rng, &[Statement::Begin, Statement::BeginReadCommitted]),
            generate_statement(rng),
            generate_statement(rng),
            Statement::Commit,
        ],
        _ => vec![generate_statement(rng)],
    }
}

/// `family` is an index into [`FAMILIES`], or beyond them for SQL.
fn generate_instruction(rng: &mut Rng, family: usize) -> Instruction {
    let generate_request = |rng: &mut Rng| match FAMILIES.get(family) {
        Some(commands) => Instruction::Redis { commands: pick(rng, commands), ttl_ms: pick(rng, &TTLS_MS) },
        None => Instruction::Sql(generate_statements(rng)),
    };
    match rng.below(40) {
        0..=4 => Instruction::Sleep(pick(rng, &SLEEPS_MS)),
        5 => Instruction::SleepBetween(pick(rng, &SLEEPS_MS)),
        6 => Instruction::ReadClock(pick(rng, &THRESHOLDS_MS)),
        7 => Instruction::ReadTtl(pick(rng, &THRESHOLDS_MS)),
        8 => Instruction::Random,
        9 => Instruction::CallService,
        10 => Instruction::Timeout(pick(rng, &SLEEPS_MS), generate_request(rng).into()),
        11 => Instruction::Join(pick(rng, &SLEEPS_MS), generate_request(rng).into()),
        12 => Instruction::Summarize(generate_request(rng).into()),
        13 | 14 => Instruction::SkipIfEmpty,
        _ => generate_request(rng),
    }
}

impl Program {
    pub fn generate(seed: u64) -> Self {
        let rng = &mut Rng::new(seed);
        let families = [0; 2].map(|_| rng.below(FAMILIES.len() as u64 + 2) as usize);
        let max_faults = pick(rng, &[0, 0, 1, 1, 1]);
        let faults = if max_faults == 0 { Faults::NONE } else { pick(rng, &FaultKind::ALL).into() };
        let (process_count, max_length) = if max_faults == 0 && rng.one_in(3) { (3, 2) } else { (2, 3) };
        let generate_process = |_| {
            let length = rng.between(1, max_length);
            let generate = |_| {
                let family = families[usize::from(rng.one_in(5))];
                generate_instruction(rng, family)
            };
            (0..length).map(generate).collect()
        };
        Self { processes: (0..process_count).map(generate_process).collect(), faults, max_faults }
    }

    /// Each process ends with a note whose value is a hash of its observations.
    pub fn build_model(&self) -> Model {
        let model = Model::new("generated")
            .rows(&ROWS, [(1, [0]), (2, [0])])
            .redis(&[&"XGROUP", &"CREATE", &"stream", &"group", &"0", &"MKSTREAM"])
            .redis(&[&"XADD", &"stream", &"0-1", &"job", &0]);
        self.processes.iter().zip(["first", "second", "third"]).zip(1..).fold(
            model,
            |model, ((instructions, name), number)| {
                let instructions = instructions.clone();
                let has_token = format!("{instructions:?}").contains("$token");

                model.tasks(name, 1, async move |io: &Io| {
                    let token = if has_token { io.token().await } else { String::new() };
                    let has_clock = instructions
                        .iter()
                        .any(|instruction| matches!(instruction, Instruction::ReadClock(_)));
                    let process =
                        Process { io, number, token, start_ms: if has_clock { io.now() } else { 0 } };
                    let observations = process.run(&instructions).await;
                    io.note(
                        name,
                        observations.iter().fold(0, |hash, value| hash * 100 + value.rem_euclid(100)),
                    )
                    .await;
                    Ok(())
                })
            },
        )
    }
}

struct Process<'a> {
    io: &'a Io,
    number: u32,
    token: String,
    start_ms: u64,
}

impl Process<'_> {
    async fn run(&self, instructions: &[Instruction]) -> Vec<i64> {
        let (mut observations, mut skips_next) = (Vec::new(), false);
        for instruction in instructions {
            match instruction {
                _ if std::mem::take(&mut skips_next) => {}
                Instruction::SkipIfEmpty => skips_next = observations.last() == Some(&0),
                _ => observations.push(self.execute(instruction).await.unwrap_or(-1)),
            }
        }
        observations
    }

    async fn execute(&self, instruction: &Instruction) -> Result<i64> {
        let io = self.io;
        let mut observation = 0;
        match instruction {
            Instruction::Redis { commands, ttl_ms } => {
                for command in commands.split("; ") {
                    observation = self.observe(&self.send(command, *ttl_ms).await?);
                }
            }
            Instruction::Sql(statements) => {
                for &statement in statements {
                    let rows = io.sql(statement).await?;
                    observation =
                        3 * observation + rows.row().map_or(rows.matched().into(), |row| 1 + row[VALUE]);
                }
            }
            Instruction::Sleep(duration_ms) => io.sleep(*duration_ms).await,
            Instruction::SleepBetween(duration_ms) => io.sleep_between(0, *duration_ms).await,
            Instruction::ReadClock(threshold_ms) => {
                observation = (io.now() - self.start_ms >= *threshold_ms).into()
            }
            Instruction::ReadTtl(threshold_ms) => {
                observation = (0..*threshold_ms as i64)
                    .contains(&self.send("PTTL a", 0).await?.as_int().unwrap_or(-1))
                    .into();
            }
            Instruction::Random => observation = io.random(2).await as i64,
            Instruction::CallService => io.call_service("call", 1).await?,
            Instruction::Timeout(timeout_ms, inner) => {
                observation =
                    io.timeout(*timeout_ms, Box::pin(self.execute(inner))).await.unwrap_or(Ok(-2))?;
            }
            Instruction::Join(duration_ms, inner) => {
                observation =
                    futures_util::future::join(Box::pin(self.execute(inner)), io.sleep(*duration_ms))
                        .await
                        .0?;
            }
            Instruction::Summarize(inner) => {
                observation = io.summarize(async || Box::pin(self.execute(inner)).await).await?
            }
            Instruction::SkipIfEmpty => {}
        }
        Ok(observation)
    }

    async fn send(&self, command: &str, ttl_ms: u64) -> Result<Value> {
        let substitute = |word: &str| match word {
            "$unlock" => UNLOCK.to_owned(),
            "$increment" => INCREMENT.to_owned(),
            "$token" => self.token.clone(),
            _ => word.replace("$ttl", &ttl_ms.to_string()).replace("$n", &self.number.to_string()),
        };
        let words: Vec<String> = command.split(' ').map(substitute).collect();
        let reply = self.io.redis(&Vec::from_iter(words.iter().map(|word| word as &dyn Arg))).await?;
        match words[0].as_str() {
            "SUBSCRIBE" => self.io.timeout(300, self.io.message()).await.unwrap_or(Ok(Value::Null)),
            "TTL" => Ok(Value::Int(reply.as_int().unwrap_or(0).min(0))),
            _ => Ok(reply),
        }
    }

    /// A number for a reply, in which a token counts only as this process's or another's.
    fn observe(&self, reply: &Value) -> i64 {
        match reply {
            Value::Null => 0,
            Value::Int(number) => *number,
            Value::Array(items) => items.iter().fold(1, |hash, item| (3 * hash + self.observe(item)) % 97),
            Value::Bulk(bytes) if bytes.len() >= 12 => {
                2 + i64::from(bytes.starts_with(self.token.as_bytes()))
            }
            Value::Bulk(bytes) => bytes.iter().fold(1, |hash, &byte| (3 * hash + i64::from(byte)) % 97),
            _ => 1,
        }
    }
}
