//! What a comparison with MariaDB cannot observe: simulated time, and the state that the searches use.

use std::hash::{DefaultHasher, Hasher};

use super::database::Slot;
use super::{Column, Database, Rows, Statement, Table};

static STOCK: Table = Table::new("stock", &["available", "sold", "price"]);
const AVAILABLE: Column = Column(0);
const SOLD: Column = Column(1);

fn create_database(statements: &[(usize, Statement)]) -> Database {
    let mut database = Database::default();
    database.put(&STOCK, 1, &[10, 0, 5]);
    database.put(&STOCK, 5, &[10, 0, 5]);
    for (session, statement) in statements {
        database.execute(*session, statement);
    }
    database
}

fn hash_session(database: &Database, session: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    database.hash_session(session, &mut hasher);
    hasher.finish()
}

#[test]
fn an_update_adds_to_several_columns() {
    let update = STOCK.update(1).add(AVAILABLE, -2).add(SOLD, 2);
    let database = create_database(&[(0, update.into())]);
    assert_eq!(database.row(&STOCK, 1).unwrap().0[..3], [8, 2, 5]);
}

#[test]
fn find_older_returns_a_row_once_it_has_reached_the_age() {
    let mut database = create_database(&[]);
    database.now = Some(500);
    database.execute(0, &STOCK.insert(9, &[0, 1, 0]));
    for (now_ms, expected_ids) in [(3499, vec![]), (3500, vec![9])] {
        database.now = Some(now_ms);
        let result = database.execute(0, &STOCK.find_older(SOLD.equals(1), 3));
        assert_eq!(result.unwrap().map(Rows::ids), Ok(expected_ids));
    }
}

#[test]
fn only_a_locking_statement_has_a_locked_row() {
    assert_eq!(STOCK.lock(5).locked_row(), Some(("stock", 5)));
    assert_eq!(STOCK.select(5).locked_row(), None);
}

#[test]
fn sessions_hash_equally_only_in_equal_states() {
    let hash_after = |session, statement| {
        hash_session(&create_database(&[(session, Statement::Begin), (session, statement)]), session)
    };
    let statements = [
        Statement::Commit,
        Statement::Begin,
        Statement::BeginReadCommitted,
        STOCK.select(1),
        STOCK.lock(1),
        STOCK.lock(1).for_share(),
        STOCK.lock(3),
        STOCK.lock(5),
        STOCK.delete(1),
    ];
    let hashes = statements.map(|statement| hash_after(0, statement));
    assert_eq!(hashes, statements.map(|statement| hash_after(1, statement)));
    assert_eq!(std::collections::BTreeSet::from(hashes).len(), statements.len());
}

#[test]
fn upgrading_a_lock_does_not_count_the_row_twice() {
    let database =
        create_database(&[(0, Statement::Begin), (0, STOCK.lock(1).for_share()), (0, STOCK.lock(1))]);
    assert_eq!(database.sessions[0].locked_slots, [(0, 1)]);
}

#[test]
fn old_versions_are_freed_when_the_last_snapshot_ends() {
    let update = STOCK.update(1).add(SOLD, 1).into();
    let mut database =
        create_database(&[(0, Statement::Begin), (0, STOCK.select(1)), (1, Statement::Commit)]);
    let initial_bytes = database.bytes();
    database.execute(1, &update);
    assert!(database.bytes() > initial_bytes);
    database.execute(0, &Statement::Commit);
    assert_eq!(database.bytes(), initial_bytes);
}

#[test]
fn the_size_estimate_grows_by_one_slot_for_each_row() {
    let mut database = create_database(&[(0, Statement::Commit)]);
    let initial_bytes = database.bytes();
    database.put(&STOCK, 9, &[0, 0, 0]);
    assert_eq!(database.bytes() - initial_bytes, size_of::<Slot>());
}
