//! Finds the writes that conflict: one that is based on a read, and another actor's write in between.

use std::collections::{BTreeSet, HashMap};

use redouble_server::access::DbKey;
use redouble_sim::report::StepKind;

use crate::scheduler::{ActorId, Event, EventKind};

/// What a request touches. A database's rows are not known, so a statement's pattern stands for them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource<'a> {
    Key(&'a DbKey),
    Statement(&'a str),
}

/// Returns the indexes of the conflicting events.
pub fn find_conflicts(events: &[Event]) -> BTreeSet<usize> {
    let mut conflicts = BTreeSet::new();
    // The latest read of a key, or with `None` of the database, that the reader has not followed by a write.
    let mut reads: HashMap<(ActorId, Option<&DbKey>), usize> = HashMap::new();
    let mut writes: HashMap<Resource, (ActorId, usize)> = HashMap::new();
    for (index, event) in events.iter().enumerate() {
        let (EventKind::Answered { request, response, cause, .. }, Some(actor)) = (&event.kind, event.actor)
        else {
            continue;
        };
        let actor = cause.unwrap_or(actor);
        let is_sql = request.kind == StepKind::Sql;
        if !response.has_written {
            let keys = response.read_keys.iter().map(Some).chain(is_sql.then_some(None));
            reads.extend(keys.map(|key| ((actor, key), index)));
            continue;
        }
        // A write of the value that another actor has just written changes nothing, and is the typical lost update.
        let keys = if request.is_compound && response.has_changed_data {
            &response.changed_keys
        } else {
            &response.read_keys
        };
        let is_statement = is_sql && !request.pattern.eq_ignore_ascii_case("commit");
        for resource in keys
            .iter()
            .map(Resource::Key)
            .chain(is_statement.then_some(Resource::Statement(&request.pattern)))
        {
            let read_index = match resource {
                Resource::Key(key) => reads.remove(&(actor, Some(key))),
                Resource::Statement(_) => reads.get(&(actor, None)).copied(),
            };
            if let (Some(read_index), Some((writer, write_index))) =
                (read_index, writes.insert(resource, (actor, index)))
                && writer != actor
                && write_index > read_index
                && !response.was_blocked
            {
                conflicts.extend([write_index, index]);
            }
        }
    }
    conflicts
}
