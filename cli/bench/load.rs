//! One row of the benchmark: fill a queue, time the workers that drain it, and account for every job.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use redouble_sim::sale::lock::Lock;
use redouble_sim::sale::queue::{ListQueue, ReservedQueue, StreamGroup};
use redouble_sim::search::CancellationToken;
use redouble_sim::{Client, Error, Result};
use tokio::task::JoinSet;
use tokio::time::sleep;
use url::Url;

use super::connection::{Connection, generate_token};
use crate::output::{Failure, print_diagnostic};

/// Jobs take their buyer's lock, and there are this many buyers.
const USER_COUNT: usize = 200;
/// How long an operation may continue after an interrupt.
const INTERRUPT_GRACE_PERIOD: Duration = Duration::from_secs(1);
const INTERRUPT_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Queue {
    /// BRPOP, then a lock for each user
    List,
    /// Laravel's queue, with reservations in a sorted set
    Reserved,
    /// A stream with a consumer group
    Stream,
}

#[derive(Clone, Copy, PartialEq)]
enum ReadMode {
    Blocking,
    Polling,
}

#[derive(Clone)]
pub struct Load {
    pub queue: Queue,
    pub workers: u32,
    pub jobs: u32,
    pub stop: CancellationToken,
}

pub struct Measurement {
    pub jobs_per_second: f64,
    /// From the request for a job to its completion, sorted.
    latencies: Vec<Duration>,
    pub lost_count: usize,
    pub duplicate_count: usize,
}

impl Measurement {
    pub fn get_latency_ms(&self, quantile: f64) -> f64 {
        let index = (self.latencies.len().saturating_sub(1) as f64 * quantile) as usize;
        self.latencies.get(index).map_or(0.0, |latency| latency.as_micros() as f64 / 1000.0)
    }
}

/// What the workers of one row share.
struct Row {
    load: Load,
    /// Every key that the row uses starts with this.
    key: String,
    /// The jobs that no worker has started to enqueue or dequeue.
    remaining_jobs: Cell<u32>,
    completion_counts: RefCell<Vec<u32>>,
    latencies: RefCell<Vec<Duration>>,
}

impl Load {
    /// Returns `None` if it was interrupted.
    pub async fn measure(&self, url: &Url) -> Result<Option<Measurement>, Failure> {
        let Some(workers) = self.run_interruptibly(self.connect_workers(url)).await.transpose()? else {
            return Ok(None);
        };
        let row = Rc::new(Row {
            load: self.clone(),
            key: format!("redouble-bench:{}", generate_token()),
            remaining_jobs: Cell::new(0),
            completion_counts: RefCell::new(vec![0; self.jobs as usize]),
            latencies: RefCell::default(),
        });
        let measurement = self.run_interruptibly(row.run(&workers)).await;
        drop(workers);
        // A write that is still in flight may create a key again after its deletion.
        let is_quiescent = matches!(measurement, Some(Ok(_)));
        let is_deleted = matches!(self.run_interruptibly(row.delete_keys(url)).await, Some(Ok(())));
        if !(is_quiescent && is_deleted) {
            print_diagnostic(format_args!(
                "warning: keys that start with {} may remain on the server",
                row.key
            ));
        }
        Ok(measurement.transpose()?.filter(|_| !self.stop.is_cancelled()))
    }

    async fn connect_workers(&self, url: &Url) -> Result<Vec<Rc<Connection>>, Failure> {
        let mut workers = Vec::new();
        for index in 0..self.workers {
            workers.push(Rc::new(Connection::open(url, format!("worker-{index}")).await?));
        }
        Ok(workers)
    }

    /// Returns `None` if `operation` is still pending `INTERRUPT_GRACE_PERIOD` after an interrupt.
    async fn run_interruptibly<T>(&self, operation: impl Future<Output = T>) -> Option<T> {
        let grace_period_end = async {
            while !self.stop.is_cancelled() {
                sleep(INTERRUPT_POLL_INTERVAL).await;
            }
            sleep(INTERRUPT_GRACE_PERIOD).await;
        };
        tokio::select! {
            output = operation => Some(output),
            () = grace_period_end => None,
        }
    }
}

impl Row {
    async fn run(self: &Rc<Self>, workers: &[Rc<Connection>]) -> Result<Measurement> {
        if let Queue::Stream = self.load.queue {
            StreamGroup(&self.key).create(&*workers[0], "$").await?;
        }
        self.distribute_jobs(workers, async |row, worker, job| row.enqueue_job(worker, job).await).await?;
        let started = Instant::now();
        self.distribute_jobs(workers, async |row, worker, _| row.time_job(worker).await).await?;
        let (elapsed, mut latencies) = (started.elapsed(), self.latencies.take());
        // Anything that is still queued is a second copy.
        while !self.load.stop.is_cancelled() && self.process_job(&workers[0], ReadMode::Polling).await? {}
        latencies.sort();
        let count =
            |predicate: fn(&&u32) -> bool| self.completion_counts.borrow().iter().filter(predicate).count();
        Ok(Measurement {
            jobs_per_second: latencies.len() as f64 / elapsed.as_secs_f64(),
            latencies,
            lost_count: count(|&&times| times == 0),
            duplicate_count: count(|&&times| times > 1),
        })
    }

    /// Runs `task` once for each job, on whichever worker is free.
    async fn distribute_jobs(
        self: &Rc<Self>,
        workers: &[Rc<Connection>],
        task: impl AsyncFn(&Row, &Connection, u32) -> Result + Copy + 'static,
    ) -> Result {
        self.remaining_jobs.set(self.load.jobs);
        let mut tasks = JoinSet::new();
        for worker in workers {
            let (row, worker) = (Rc::clone(self), Rc::clone(worker));
            tasks.spawn_local(async move {
                while let Some(job) =
                    row.remaining_jobs.get().checked_sub(1).filter(|_| !row.load.stop.is_cancelled())
                {
                    row.remaining_jobs.set(job);
                    task(&row, &worker, job).await.inspect_err(|_| row.remaining_jobs.set(0))?;
                }
                Ok(())
            });
        }
        tasks.join_all().await.into_iter().collect()
    }

    async fn enqueue_job(&self, client: &Connection, job: u32) -> Result {
        match self.load.queue {
            Queue::List => ListQueue(&self.key).push(client, &job).await,
            Queue::Reserved => ReservedQueue(&self.key).push(client, &job.to_string()).await,
            Queue::Stream => StreamGroup(&self.key).add(client, &job).await,
        }
    }

    async fn time_job(&self, client: &Connection) -> Result {
        let started = Instant::now();
        if self.process_job(client, ReadMode::Blocking).await? {
            self.latencies.borrow_mut().push(started.elapsed());
        } else {
            self.remaining_jobs.set(0);
        }
        Ok(())
    }

    fn parse_job_index(&self, job: &str) -> Result<usize> {
        job.parse()
            .ok()
            .filter(|&job| job < self.load.jobs as usize)
            .ok_or_else(|| Error::Unexpected(job.into()))
    }

    /// Takes a job and finishes it. Returns false if there was none.
    async fn process_job(&self, client: &Connection, mode: ReadMode) -> Result<bool> {
        let job = match self.load.queue {
            Queue::List => loop {
                let queue = ListQueue(&self.key);
                let job = if mode == ReadMode::Blocking {
                    queue.wait(client, 1).await?
                } else {
                    queue.poll(client).await?
                };
                let Some(job) = job else { return Ok(false) };
                let user = (&self.key, (":lock:", self.parse_job_index(&job)? % USER_COUNT));
                match Lock::acquire(client, user, 5000, 3, 1).await? {
                    Some(lock) => break lock.release(client).await.map(|_| job)?,
                    None => queue.push(client, &job).await?,
                }
            },
            Queue::Reserved => {
                let Some(job) = ReservedQueue(&self.key).reserve(client).await? else { return Ok(false) };
                ReservedQueue(&self.key).finish(client, &job).await?;
                job.data
            }
            Queue::Stream => {
                let block_ms = if mode == ReadMode::Blocking { 1000 } else { 1 };
                let Some(entry) = StreamGroup(&self.key).read(client, block_ms).await? else {
                    return Ok(false);
                };
                StreamGroup(&self.key).ack(client, &entry).await?;
                entry.data
            }
        };
        self.completion_counts.borrow_mut()[self.parse_job_index(&job)?] += 1;
        Ok(true)
    }

    /// Uses a new connection, since the workers' may be broken. Locks expire by their TTL.
    async fn delete_keys(&self, url: &Url) -> Result<(), Failure> {
        let client = Connection::open(url, "clean-up".into()).await?;
        let key = &self.key;
        client.redis(&[&"DEL", key, &(key, ":delayed"), &(key, ":reserved")]).await?;
        Ok(())
    }
}
