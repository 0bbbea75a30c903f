//! The I/O driver, which runs the engine from sockets and the real clock, on one tokio thread.
//!
//! Each connection has a task, but its state lives here, so that a long script can serve the other
//! connections from inside its own command.

mod connection;
mod handle;
pub mod listen;
pub mod mailbox;
mod prefetch;
pub mod process;
mod tls;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, LocalOptions};
use tokio::task;
use tokio::time::Sleep;

use crate::deployment::{Deployment, NodeId};
use crate::engine::{ClientId, Engine};
use crate::request::RequestParser;
use connection::Connection;
pub use handle::Requests;

/// The interval at which a long script polls other connections, and a failed accept is retried.
const RETRY_MS: u64 = 10;
/// How often idle clients are looked for, and the longest single sleep.
const SWEEP_MS: u64 = 1000;

struct IoDriver {
    /// By client index. The connection whose commands are running is taken out.
    connections: Vec<Option<Box<Connection>>>,
    /// Accepted connections that have no task yet.
    new_clients: Vec<ClientId>,
    listeners: Vec<listen::Listener>,
    tls: Option<(std::net::SocketAddr, std::sync::Arc<rustls::ServerConfig>)>,
    handle_clients: handle::HandleClients,
    /// One read buffer serves all connections; each keeps only what it could not use yet.
    scratch: Vec<u8>,
    /// Reads ahead in a connection's input.
    prefetch_parser: RequestParser,
    /// The task that accepts connections, fires timers and serves the handle, and the time of its next wakeup.
    maintenance_task: Waker,
    wakeup_ms: u64,
    next_sweep: u64,
    /// When the deployment will consider a stopped node down.
    next_failure_ms: u64,
}

/// A driver for each node.
struct Nodes {
    drivers: Vec<IoDriver>,
    deployment: Deployment,
}

type Shared = Rc<RefCell<Nodes>>;

/// Sets the server up on the calling thread, with sockets and a mailbox for each node. The returned function serves
/// until a mailbox is closed or a single node gets SHUTDOWN, and then passes the deployment to `on_exit`.
pub fn prepare(
    deployment: Deployment,
    endpoints: Vec<(listen::Sockets, Requests)>,
    on_exit: impl FnOnce(&mut Deployment),
) -> io::Result<impl FnOnce()> {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let create_driver = |(listen::Sockets { sockets, tls, .. }, requests)| {
        let listeners = runtime
            .block_on(async { sockets.into_iter().map(listen::Listener::new).collect::<io::Result<_>>() })?;
        io::Result::Ok(IoDriver {
            connections: Vec::new(),
            new_clients: Vec::new(),
            listeners,
            tls,
            handle_clients: handle::HandleClients::new(requests),
            scratch: vec![0; connection::READ_BYTES],
            prefetch_parser: RequestParser::default(),
            maintenance_task: Waker::noop().clone(),
            wakeup_ms: u64::MAX,
            next_sweep: 0,
            next_failure_ms: u64::MAX,
        })
    };
    let drivers = endpoints.into_iter().map(create_driver).collect::<io::Result<_>>()?;
    let node_count = deployment.count_nodes();
    let shared = Rc::new(RefCell::new(Nodes { drivers, deployment }));
    Ok(move || {
        runtime.block_on(async {
            let mut sleeps =
                Vec::from_iter((0..node_count).map(|_| Box::pin(tokio::time::sleep(Duration::ZERO))));
            poll_fn(|task| {
                let is_done = sleeps.iter_mut().enumerate().any(|(node, sleep)| {
                    let poll = |driver: &mut IoDriver, engine: &mut Engine| {
                        poll_maintenance(&shared, node, driver, engine, sleep.as_mut(), task)
                    };
                    shared.borrow_mut().poll_node(node, None, poll).is_ready()
                });
                if is_done { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        });
        on_exit(&mut shared.borrow_mut().deployment);
    })
}

impl Nodes {
    /// Polls the task of `client`, or a node's maintenance, and then wakes the tasks that it affected on any node.
    #[inline]
    fn poll_node(
        &mut self,
        node: NodeId,
        client: Option<ClientId>,
        poll: impl FnOnce(&mut IoDriver, &mut Engine) -> Poll<()>,
    ) -> Poll<()> {
        let Nodes { drivers, deployment } = self;
        if deployment.get_engine(node).node.is_none() {
            return poll(&mut drivers[node], deployment.get_engine_mut(node));
        }
        deployment.set_time(process::unix_time().as_millis() as u64);
        let result = deployment.run_on_node(node, |engine| poll(&mut drivers[node], engine));
        while let Some(id) = (0..drivers.len()).find(|&id| {
            deployment.get_engine(id).has_deferred_commands() && !deployment.get_engine(id).shutting_down
        }) {
            deployment.run_on_node(id, |engine| drivers[id].resume_deferred(engine));
        }
        drivers[0].next_failure_ms = deployment.get_next_failure_deadline().unwrap_or(u64::MAX);
        for (id, driver) in drivers.iter_mut().enumerate() {
            let engine = deployment.get_engine_mut(id);
            if engine.has_unhandled_reset {
                driver.mark_stale_input(engine, client.filter(|_| id == node));
            }
            driver.forward_wakeups(engine);
        }
        result
    }
}

fn poll_maintenance(
    shared: &Shared,
    node: NodeId,
    driver: &mut IoDriver,
    engine: &mut Engine,
    mut sleep: Pin<&mut Sleep>,
    task: &mut Context,
) -> Poll<()> {
    driver.maintenance_task.clone_from(task.waker());
    process::update_clock(engine);
    driver.serve_handle_requests(engine);
    if engine.shutting_down {
        return Poll::Ready(());
    }
    let has_accept_failed = (0..driver.listeners.len())
        .fold(false, |has_accept_failed, index| driver.poll_accept(engine, index, task) | has_accept_failed);
    for id in driver.new_clients.drain(..) {
        let shared = Rc::clone(shared);
        task::spawn_local(poll_fn(move |task| {
            shared
                .borrow_mut()
                .poll_node(node, Some(id), |driver, engine| driver.poll_connection(engine, id, task))
        }));
    }
    let now = engine.clock.real;
    if engine.config.idle_timeout_seconds > 0 && driver.next_sweep <= now {
        driver.next_sweep = now + SWEEP_MS;
        engine.close_idle_connections();
    }
    driver.wakeup_ms =
        driver.get_next_wakeup_ms(engine).min(if has_accept_failed { now + RETRY_MS } else { u64::MAX });
    driver.forward_wakeups(engine);
    if driver.wakeup_ms < u64::MAX {
        let wait = Duration::from_millis(driver.wakeup_ms.saturating_sub(now).min(SWEEP_MS));
        sleep.as_mut().reset((Instant::now() + wait).into());
        if sleep.poll(task).is_ready() {
            task.waker().wake_by_ref();
        }
    }
    Poll::Pending
}

impl IoDriver {
    fn get_next_wakeup_ms(&self, engine: &Engine) -> u64 {
        let sweep = if engine.config.idle_timeout_seconds > 0 { self.next_sweep } else { u64::MAX };
        engine.next_deadline().unwrap_or(u64::MAX).min(sweep).min(self.next_failure_ms)
    }

    /// Wakes the tasks that the engine's latest work concerns.
    fn forward_wakeups(&mut self, engine: &mut Engine) {
        self.resume_deferred(engine);
        while let Some(id) = engine.next_woken() {
            match self.connections.get(id.index()) {
                Some(Some(connection)) => connection.task.wake_by_ref(),
                _ => self.maintenance_task.wake_by_ref(),
            }
        }
        if engine.shutting_down
            || !self.new_clients.is_empty()
            || self.get_next_wakeup_ms(engine) < self.wakeup_ms
        {
            self.maintenance_task.wake_by_ref();
        }
    }

    #[inline]
    fn execute(&mut self, engine: &mut Engine, id: ClientId, args: &[&[u8]]) -> crate::Outcome {
        let outcome = engine.execute_with(id, args, &mut self.supervise_scripts());
        if engine.has_unhandled_reset {
            self.mark_stale_input(engine, Some(id));
        }
        outcome
    }

    /// Runs the paused, delayed and held scripts that are due. The engine leaves them for here, where they are supervised.
    fn resume_deferred(&mut self, engine: &mut Engine) {
        while engine.has_deferred_commands() && !engine.shutting_down {
            engine.resume_next_deferred(&mut self.supervise_scripts());
        }
    }

    /// The callback of a running script: it keeps `os.clock` on real time, notices a shutdown, and answers other
    /// clients once the script has exceeded `busy-reply-threshold`.
    #[inline]
    fn supervise_scripts(&mut self) -> impl FnMut(&mut Engine) {
        let (mut start, mut next_poll) = (None, Duration::from_millis(RETRY_MS));
        move |engine| {
            let now = Instant::now();
            let elapsed = now - *start.get_or_insert(now);
            if let Some(script) = engine.running_script.as_mut().filter(|_| !engine.clock.frozen) {
                script.real_elapsed_micros = Some(elapsed.as_micros() as u64);
            }
            if elapsed < next_poll {
                return;
            }
            let threshold_ms = engine.config.busy_after_ms;
            if self.handle_clients.requests.is_closed() {
                engine.shut_down();
            } else if threshold_ms > 0 && elapsed >= Duration::from_millis(threshold_ms) {
                self.serve_while_busy(engine);
            }
            next_poll = elapsed + now.elapsed() + Duration::from_millis(RETRY_MS);
        }
    }

    /// Accepts the waiting connections without tokio's help.
    fn accept_pending(&mut self, engine: &mut Engine) {
        for index in 0..self.listeners.len() {
            while let Ok(stream) = self.listeners[index].accept_now() {
                let _ = self.add_connection(engine, stream);
            }
        }
    }

    /// After DOUBLE RESET, marks all that the other clients have sent so far, so that it does not run.
    #[cold]
    fn mark_stale_input(&mut self, engine: &mut Engine, sender: Option<ClientId>) {
        engine.has_unhandled_reset = false;
        self.accept_pending(engine);
        let others = self
            .connections
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| Some(*index) != sender.map(ClientId::index));
        others
            .flat_map(|(_, connection)| connection)
            .for_each(|connection| connection.mark_input_stale(engine));
    }

    /// No task can run during a script, so this tries every socket directly.
    #[cold]
    fn serve_while_busy(&mut self, engine: &mut Engine) {
        self.accept_pending(engine);
        let script_client = engine.running_script.as_ref().map(|script| script.client.index());
        for index in (0..self.connections.len()).filter(|&index| Some(index) != script_client) {
            if let Some(mut connection) = self.connections[index].take() {
                connection.serve_once(self, engine);
                self.connections[index] = Some(connection);
            }
        }
        self.serve_handle_requests(engine);
    }
}
