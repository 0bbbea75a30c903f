//! WATCH: which clients' transactions a change of a key must abort.

use super::{ClientId, Engine};

impl Engine {
    pub(crate) fn watch(&mut self, id: ClientId, db: usize, key: &[u8]) {
        let watchers = self.watchers.entry(db, key);
        if !watchers.contains(&id) {
            watchers.push(id);
            self.clients[id].watching.push((db, key.into()));
        }
    }

    pub(crate) fn unwatch(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        client.is_watch_invalidated = false;
        for (db, key) in client.watching.drain(..) {
            self.watchers.shrink(db, &key, |watchers| {
                watchers.retain(|&watcher| watcher != id);
                watchers.is_empty()
            });
        }
    }

    #[inline]
    pub(super) fn invalidate_watches(&mut self, db: usize, key: &[u8]) {
        let Some(watchers) = self.watchers.get(db, key) else { return };
        if self.access_log.is_some() {
            // The access log lists the watched keys among EXEC's reads, so the watches stay.
            watchers.iter().for_each(|&id| self.clients[id].is_watch_invalidated = true);
        } else {
            // An invalidated watch needs no more tracking, so many writes do not each visit every watcher.
            for id in std::mem::take(self.watchers.entry(db, key)) {
                self.unwatch(id);
                self.clients[id].is_watch_invalidated = true;
            }
        }
    }
}
