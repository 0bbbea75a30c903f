//! Redis as a part of a state: the real engine with its clock stopped, and the holder of each lease.
//!
//! No client stays blocked. A command that would block either times out or is not enabled, and running it later
//! stands for its being woken.

use std::hash::Hash;

use redouble_server::inspect::{Lease, Term};
use redouble_server::{Engine, Outcome, Peer, Snapshot};

use super::history::DISCONNECTED;
use super::space::{Explorer, Space, cached};
use super::state::State;
use super::store::Id;
use super::symbols::{MAX_ID_TICKS, Shape};
use crate::model::EPOCH;
use crate::runtime::{Payload, Response, Transcript};

enum Stored {
    Data(Snapshot),
    /// Some connection has state too.
    Whole(Box<Engine>),
}

pub(super) struct RedisPart {
    stored: Stored,
    /// The leases that can still expire, each with the slot that took it in its current iteration.
    pub leases: Vec<(Lease, Option<u8>)>,
    /// One bit for each slot that holds a lease.
    pub holding_slots: u32,
    /// One bit for each slot whose connection has state.
    pub session_slots: u32,
    /// One bit for each slot that lost that state in a failover.
    lost_session_slots: u32,
    pub has_idle_entries: bool,
    pub shape: Shape,
    /// Each slot's session and leases. Empty if no slot has any.
    pub slot_shapes: Box<[Shape]>,
    /// The latest millisecond of a generated id, counted from [`EPOCH`].
    pub tick: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum RedisInput {
    /// Unless the reply is delivered, the connection drops and the slot holds no new lease.
    Send {
        slot: u8,
        is_reply_delivered: bool,
        payload: Id<Payload>,
        tick: u16,
    },
    /// A slot stops holding its leases, and with `disconnects` loses its connection.
    Disown {
        slot: u8,
        disconnects: bool,
    },
    Disconnect(u8),
    DisownPendingEntries(u8),
    TransferLeases {
        parent: u8,
        child: u8,
    },
    ExpireLease(u16),
    /// The data that a replica would have.
    Replicate,
    /// This replica is promoted, or an empty one.
    Failover(Option<Id<RedisPart>>),
}

#[derive(Clone, Copy)]
pub(super) struct RedisEffect {
    pub part: Id<RedisPart>,
    /// `None` if the command would block indefinitely.
    pub response: Option<Id<Response>>,
    pub has_written: bool,
    /// Whether it generated an id, and so depends on the tick.
    has_generated_id: bool,
}

impl RedisEffect {
    fn without_response(part: Id<RedisPart>) -> Self {
        Self { part, response: None, has_written: false, has_generated_id: false }
    }
}

impl RedisPart {
    fn find_holder(&self, lease: &Lease) -> Option<Option<u8>> {
        self.leases.iter().find(|(known, _)| known == lease).map(|&(_, holder)| holder)
    }
}

impl Space<'_> {
    pub fn load_redis(&self, part: Id<RedisPart>) -> Engine {
        match &self.redis[part].stored {
            Stored::Whole(engine) => (**engine).clone(),
            Stored::Data(snapshot) => {
                let mut engine = self.engine.clone();
                engine.restore(snapshot);
                engine
            }
        }
    }

    pub fn intern_redis(
        &self,
        mut engine: Engine,
        lost_session_slots: u32,
        get_holder: impl Fn(&Lease) -> Option<u8>,
    ) -> Id<RedisPart> {
        engine.place_clock(EPOCH);
        let (idle_entries, live_leases): (Vec<_>, Vec<_>) =
            engine.leases().into_iter().partition(|(_, term)| *term == Term::Since(0));
        let leases: Vec<_> =
            live_leases.into_iter().map(|(lease, _)| (lease.clone(), get_holder(&lease))).collect();
        let holding_slots =
            leases.iter().filter_map(|(_, slot)| *slot).fold(0, |bits, slot| bits | 1 << slot);
        let in_session = (0..).zip(&self.clients).filter(|(_, client)| engine.has_session(**client));
        let session_slots = in_session.fold(0, |bits, (slot, _)| bits | 1 << slot);
        let serialize_slot = |slot: usize| {
            let mut out = Transcript::default();
            if session_slots >> slot & 1 == 1 {
                engine.describe_session(self.clients[slot], &mut out.0);
            }
            let held_leases =
                leases.iter().enumerate().filter(|(_, (_, holder))| *holder == Some(slot as u8));
            held_leases.for_each(|(index, _)| index.hash(&mut out));
            out.0.extend((lost_session_slots >> slot & 1 == 1).then_some(b'!'));
            out.0
        };
        let slots: Vec<Vec<u8>> = (0..self.count_slots()).map(serialize_slot).collect();
        let mut data = Vec::new();
        let last_id = engine.describe(self.precision.has_consumers, self.precision.has_scripts, &mut data);
        self.redis.intern(&Transcript::of((&data, &slots, last_id)).0, || {
            let shape = Shape::of(&data);
            let tick = shape.tick.max(last_id.0.saturating_sub(EPOCH) as u32);
            let get_shape = |slot: &Vec<u8>| if slot.is_empty() { Shape::default() } else { Shape::of(slot) };
            let has_slot_state = holding_slots | session_slots | lost_session_slots != 0;
            let slot_shapes: Box<[Shape]> = slots.iter().filter(|_| has_slot_state).map(get_shape).collect();
            let mut heap_bytes = 700 + 3 * data.len() + size_of_val(&*slot_shapes) + size_of_val(&*leases);
            let stored = if session_slots == 0 {
                Stored::Data(engine.snapshot())
            } else {
                heap_bytes += size_of::<Engine>() + 400 * self.count_slots();
                Stored::Whole(Box::new(engine.clone()))
            };
            let has_idle_entries = !idle_entries.is_empty();
            let part = RedisPart {
                stored,
                leases,
                holding_slots,
                session_slots,
                lost_session_slots,
                has_idle_entries,
                shape,
                slot_shapes,
                tick,
            };
            (part, heap_bytes)
        })
    }

    /// Returns the part's `lost_session_slots` afterwards.
    fn reconnect(&self, engine: &mut Engine, part: &RedisPart, slot: u8) -> u32 {
        // The engine reuses the id of the last client that it has disconnected.
        engine.disconnect(self.clients[usize::from(slot)]);
        engine.connect(Peer::default());
        part.lost_session_slots & !(1 << slot)
    }

    fn compute_redis_effect(&self, id: Id<RedisPart>, input: RedisInput) -> RedisEffect {
        let (part, mut engine) = (&self.redis[id], self.load_redis(id));
        let (get_holder, lost_slots) =
            (|lease: &Lease| part.find_holder(lease).flatten(), part.lost_session_slots);
        RedisEffect::without_response(match input {
            RedisInput::Send { slot, .. } if lost_slots >> slot & 1 == 1 => {
                let effect = self.compute_redis_effect(id, RedisInput::Disconnect(slot));
                return RedisEffect { response: Some(DISCONNECTED), ..effect };
            }
            RedisInput::Send { slot, is_reply_delivered, payload, tick } => {
                engine.place_clock(EPOCH + u64::from(tick));
                return self.execute_command(engine, id, slot, is_reply_delivered, payload);
            }
            RedisInput::Disown { slot, disconnects } => {
                let lost_slots =
                    if disconnects { self.reconnect(&mut engine, part, slot) } else { lost_slots };
                self.intern_redis(engine, lost_slots, |lease| {
                    get_holder(lease).filter(|&holder| holder != slot)
                })
            }
            RedisInput::Disconnect(slot) => {
                let lost_slots = self.reconnect(&mut engine, part, slot);
                self.intern_redis(engine, lost_slots, get_holder)
            }
            RedisInput::DisownPendingEntries(slot) => self.intern_redis(engine, lost_slots, |lease| {
                get_holder(lease).filter(|&holder| holder != slot || !lease.is_pending_entry())
            }),
            RedisInput::TransferLeases { parent, child } => self.intern_redis(engine, lost_slots, |lease| {
                get_holder(lease).map(|slot| if slot == parent { child } else { slot })
            }),
            RedisInput::ExpireLease(index) => {
                engine.lapse(&part.leases[usize::from(index)].0);
                self.intern_redis(engine, lost_slots, get_holder)
            }
            RedisInput::Replicate => {
                let mut replica = self.engine.clone();
                replica.restore(&engine.snapshot());
                replica.flush_scripts();
                self.intern_redis(replica, 0, |_| None)
            }
            RedisInput::Failover(replica) => {
                let mut successor = self.engine.clone();
                successor
                    .restore(&replica.map(|replica| self.load_redis(replica).snapshot()).unwrap_or_default());
                self.intern_redis(successor, lost_slots | part.session_slots, get_holder)
            }
        })
    }

    fn execute_command(
        &self,
        mut engine: Engine,
        id: Id<RedisPart>,
        slot: u8,
        is_reply_delivered: bool,
        payload: Id<Payload>,
    ) -> RedisEffect {
        let Payload::Command(command) = &self.payloads[payload] else {
            unreachable!("a Redis request has a command")
        };
        let (part, client) = (&self.redis[id], self.clients[usize::from(slot)]);
        let (change_count, tick) = (engine.changes(), (engine.now() - EPOCH) as u32);
        engine.enable_access_log();
        let outcome = command.with_args(|args| engine.execute(client, args));
        self.analyze_access_log(&mut engine);
        if outcome == Outcome::Waiting && !engine.give_up(client) {
            return RedisEffect::without_response(id);
        }
        let response = Some(self.intern_response(Response::take_reply(engine.output(client))));
        let has_written = engine.changes() != change_count;
        if !is_reply_delivered || outcome == Outcome::Closed {
            self.reconnect(&mut engine, part, slot);
        }
        let get_holder =
            |lease: &Lease| part.find_holder(lease).unwrap_or(is_reply_delivered.then_some(slot));
        let new_id = self.intern_redis(engine, part.lost_session_slots, get_holder);
        // A command can make an entry idle too, and then other steps can come before its claim.
        if self.redis[new_id].has_idle_entries && !part.has_idle_entries {
            self.require(|precision| precision.has_idle_entries = true);
        }
        RedisEffect { part: new_id, response, has_written, has_generated_id: self.redis[new_id].tick >= tick }
    }
}

impl<'a> Explorer<'a> {
    #[inline]
    pub fn get_redis(&self, state: &State) -> &'a RedisPart {
        &self.space.redis[state.shared.redis]
    }

    #[inline]
    pub fn get_redis_effect(&mut self, part: Id<RedisPart>, input: RedisInput) -> RedisEffect {
        cached!(self.redis[(part, input)] = self.space.compute_redis_effect(part, input))
    }

    #[inline]
    pub fn change_redis(&mut self, state: &mut State, input: RedisInput) {
        state.shared.redis = self.get_redis_effect(state.shared.redis, input).part;
    }

    /// The effect of a slot's command. A new stream id must be later than every id that is still known.
    #[inline]
    pub fn preview_command(&mut self, state: &State, slot: usize, is_reply_delivered: bool) -> RedisEffect {
        let (space, payload) = (self.space, self.get_node(state, slot).payload);
        let send =
            |tick: u32| RedisInput::Send { slot: slot as u8, is_reply_delivered, payload, tick: tick as u16 };
        let own_tick = self.get_redis(state).tick;
        let effect = self.get_redis_effect(state.shared.redis, send(own_tick + 1));
        if !effect.has_generated_id {
            return effect;
        }
        let known_ticks = (0..space.count_slots()).map(|slot| self.get_node(state, slot).shape.tick);
        let replica_tick = state.shared.replica.map(|replica| space.redis[replica].tick);
        let tick = known_ticks.chain(replica_tick).fold(own_tick, u32::max) + 1;
        if tick + 1 >= MAX_ID_TICKS {
            space.report_needs_clock("an unbounded number of stream entries");
        }
        self.get_redis_effect(state.shared.redis, send(tick))
    }

    #[inline]
    pub fn has_redis_session(&self, state: &State, slot: usize) -> bool {
        self.get_redis(state).session_slots >> slot & 1 == 1
    }

    #[inline]
    pub fn holds_lease(&self, state: &State, slot: usize) -> bool {
        self.get_redis(state).holding_slots >> slot & 1 == 1
    }
}
