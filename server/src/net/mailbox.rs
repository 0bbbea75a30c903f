//! The hand-off between a server's handle and its thread. It is free of tokio, so that loom can check it.

use std::collections::VecDeque;
#[cfg(not(redouble_loom))]
use std::sync::{Arc, Condvar, Mutex};
use std::task::Waker;

#[cfg(redouble_loom)]
use loom::sync::{Arc, Condvar, Mutex};

const UNPOISONED: &str = "nothing panics while holding the lock";

/// Carries requests to one task, from threads that wait for the replies.
pub struct Mailbox<Request, Reply>(Mutex<State<Request, Reply>>);

struct State<Request, Reply> {
    queue: VecDeque<(Request, ReplySlot<Reply>)>,
    reader: Option<Waker>,
    closed: bool,
}

/// Where a caller waits. Dropping it without a reply returns `None` to the caller.
pub struct ReplySlot<Reply>(Arc<(Mutex<Progress<Reply>>, Condvar)>);

struct Progress<Reply> {
    reply: Option<Reply>,
    over: bool,
}

impl<Reply> ReplySlot<Reply> {
    pub fn send(self, reply: Reply) {
        self.0.0.lock().expect(UNPOISONED).reply = Some(reply);
    }
}

impl<Reply> Drop for ReplySlot<Reply> {
    fn drop(&mut self) {
        self.0.0.lock().expect(UNPOISONED).over = true;
        self.0.1.notify_one();
    }
}

impl<Request, Reply> Default for Mailbox<Request, Reply> {
    fn default() -> Self {
        Mailbox(Mutex::new(State { queue: VecDeque::new(), reader: None, closed: false }))
    }
}

impl<Request, Reply> Mailbox<Request, Reply> {
    /// Waits for the reply. Returns `None` if the mailbox is closed first.
    pub fn call(&self, request: Request) -> Option<Reply> {
        let slot = Arc::new((Mutex::new(Progress { reply: None, over: false }), Condvar::new()));
        self.change(|state| state.queue.push_back((request, ReplySlot(Arc::clone(&slot)))));
        let mut progress = slot.0.lock().expect(UNPOISONED);
        while !progress.over {
            progress = slot.1.wait(progress).expect(UNPOISONED);
        }
        progress.reply.take()
    }

    /// Rejects waiting and future requests, and wakes the reader. Either side may close.
    pub fn close(&self) {
        self.change(|state| state.closed = true);
    }

    fn change(&self, change: impl FnOnce(&mut State<Request, Reply>)) {
        let mut state = self.0.lock().expect(UNPOISONED);
        change(&mut state);
        if state.closed {
            state.queue.clear();
        }
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }

    /// The next request. If there is none, `reader` is woken by the next one or by closing.
    pub fn take(&self, reader: &Waker) -> Option<(Request, ReplySlot<Reply>)> {
        let mut state = self.0.lock().expect(UNPOISONED);
        let next = state.queue.pop_front();
        if next.is_none() {
            state.reader = Some(reader.clone());
        }
        next
    }

    /// The reader asks this after `take` has returned `None`.
    pub fn is_closed(&self) -> bool {
        self.0.lock().expect(UNPOISONED).closed
    }
}

#[cfg(all(test, redouble_loom))]
mod loom_tests {
    use std::future::poll_fn;
    use std::task::Poll;

    use loom::thread;

    use super::*;

    /// The server's loop. It doubles each number, and closes by itself on 0, as on SHUTDOWN.
    fn serve(mailbox: &Arc<Mailbox<u32, u32>>) -> thread::JoinHandle<()> {
        let mailbox = Arc::clone(mailbox);
        thread::spawn(move || {
            loom::future::block_on(poll_fn(|task| {
                while let Some((number, slot)) = mailbox.take(task.waker()) {
                    if number == 0 { mailbox.close() } else { slot.send(number * 2) }
                }
                if mailbox.is_closed() { Poll::Ready(()) } else { Poll::Pending }
            }));
        })
    }

    fn race(other: fn(&Mailbox<u32, u32>), accepted: &'static [Option<u32>]) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let mailbox = Arc::new(Mailbox::default());
            let (server, shared) = (serve(&mailbox), Arc::clone(&mailbox));
            let caller = thread::spawn(move || shared.call(1));
            other(&mailbox);
            assert!(accepted.contains(&caller.join().unwrap()));
            mailbox.close();
            server.join().unwrap();
            assert_eq!(mailbox.call(5), None);
        });
    }

    #[test]
    fn two_callers_get_their_own_replies() {
        race(|mailbox| assert_eq!(mailbox.call(2), Some(4)), &[Some(2)]);
    }

    #[test]
    fn dropping_the_handle_unblocks_every_caller() {
        race(Mailbox::close, &[Some(2), None]);
    }

    #[test]
    fn a_server_that_stops_by_itself_unblocks_every_caller() {
        race(|mailbox| assert_eq!(mailbox.call(0), None), &[Some(2), None]);
    }
}
