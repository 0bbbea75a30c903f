//! The SQL that workers can send. Tables have an integer key named `id` and up to four integer columns.
//!
//! A statement prints as the SQL that it stands for.

mod database;
mod execution;
mod locks;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Index;

pub use database::{Change, Database};

const MAX_COLUMNS: usize = 4;

/// A table's name and columns. Keep it in a `static`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Table {
    name: &'static str,
    columns: &'static [&'static str],
}

impl Table {
    /// A table with these columns after `id`.
    ///
    /// # Panics
    /// If there are more than four.
    pub const fn new(name: &'static str, columns: &'static [&'static str]) -> Self {
        assert!(columns.len() <= MAX_COLUMNS, "a table has at most four columns besides its id");
        Self { name, columns }
    }

    /// Whether `other` is this table.
    #[inline]
    pub fn is(&self, other: &Table) -> bool {
        std::ptr::eq(self, other) || self.name == other.name
    }

    /// `SELECT * ... WHERE id = ?`: a snapshot read, which takes no lock.
    pub fn select(&'static self, id: i64) -> Statement {
        Statement::Row(self, id, Access::Select)
    }

    /// `SELECT id ... WHERE ... ORDER BY id LIMIT ? FOR UPDATE`: locks the first `limit` rows that match. No index
    /// serves the filter, so at REPEATABLE READ it also locks each row and gap that it passes.
    pub fn lock_first(&'static self, filter: Filter, limit: u32) -> Statement {
        Statement::LockFirst(self, filter, limit, LockOptions::default())
    }

    /// `SELECT * ... WHERE id = ? FOR UPDATE`: locks the row and reads its latest values. At REPEATABLE READ, a missing
    /// id locks its gap, so that other sessions' inserts there wait.
    pub fn lock(&'static self, id: i64) -> Statement {
        Statement::Row(self, id, Access::Lock)
    }

    /// `SELECT id ... WHERE ...`: a snapshot read of the whole table.
    pub fn find(&'static self, filter: Filter) -> Statement {
        Statement::Find(self, filter, 0)
    }

    /// Like [`Self::find`], for rows that were inserted at least `seconds` ago.
    pub fn find_older(&'static self, filter: Filter, seconds: u32) -> Statement {
        Statement::Find(self, filter, seconds)
    }

    /// `INSERT`. Columns without a value get 0.
    pub fn insert(&'static self, id: i64, values: &[i64]) -> Statement {
        Statement::Row(self, id, Access::Insert(Row::of(values)))
    }

    /// `UPDATE ... WHERE id = ?`, to be completed with [`Update::set`] or [`Update::add`].
    pub fn update(&'static self, id: i64) -> Update {
        Update { table: self, id, edits: Edits::default() }
    }

    /// `DELETE ... WHERE id = ?`.
    pub fn delete(&'static self, id: i64) -> Statement {
        Statement::Row(self, id, Access::Delete)
    }
}

/// A column, by its position after `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Column(pub u8);

impl Column {
    /// `column = value`.
    pub fn equals(self, value: i64) -> Filter {
        Filter { column: self, test: Test::Equals, value }
    }

    /// `column >= value`.
    pub fn at_least(self, value: i64) -> Filter {
        Filter { column: self, test: Test::AtLeast, value }
    }

    /// `column < value`.
    pub fn below(self, value: i64) -> Filter {
        Filter { column: self, test: Test::Below, value }
    }
}

/// A condition on one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    column: Column,
    test: Test,
    value: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Test {
    Equals,
    AtLeast,
    Below,
}

impl Filter {
    fn accepts(&self, row: &Row) -> bool {
        match self.test {
            Test::Equals => row[self.column] == self.value,
            Test::AtLeast => row[self.column] >= self.value,
            Test::Below => row[self.column] < self.value,
        }
    }

    fn text(&self, table: &Table) -> String {
        let sign = match self.test {
            Test::Equals => "=",
            Test::AtLeast => ">=",
            Test::Below => "<",
        };
        format!("{} {sign} {}", table.columns.get(usize::from(self.column.0)).unwrap_or(&"?"), self.value)
    }
}

/// A row's values, indexed by [`Column`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Row([i64; MAX_COLUMNS]);

impl Row {
    fn of(values: &[i64]) -> Self {
        let mut row = Self::default();
        row.0[..values.len()].copy_from_slice(values);
        row
    }
}

impl Index<Column> for Row {
    type Output = i64;

    fn index(&self, column: Column) -> &i64 {
        &self.0[usize::from(column.0)]
    }
}

/// An `UPDATE` of one row.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Update {
    table: &'static Table,
    id: i64,
    edits: Edits,
}

/// What an `UPDATE` does to its row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Edits {
    values: Row,
    /// One bit for each column that is assigned, and one for each that is added to.
    assigned: u8,
    added: u8,
    filter: Option<Filter>,
}

impl Update {
    /// `SET column = value`.
    pub fn set(mut self, column: Column, value: i64) -> Self {
        self.edits.values.0[usize::from(column.0)] = value;
        self.edits.assigned |= 1 << column.0;
        self
    }

    /// `SET column = column + amount`.
    pub fn add(mut self, column: Column, amount: i64) -> Self {
        self.edits.values.0[usize::from(column.0)] += amount;
        self.edits.added |= 1 << column.0;
        self
    }

    /// `AND filter`: the row is locked in any case, and changed only if the filter accepts it.
    pub fn only_if(mut self, filter: Filter) -> Self {
        self.edits.filter = Some(filter);
        self
    }
}

impl Edits {
    pub(crate) fn checksum(&self) -> u64 {
        self.values.0.iter().fold(0, |sum, &value| sum.rotate_left(16) ^ value as u64)
    }

    fn apply(&self, row: Row) -> Option<Row> {
        let edit = |index: usize| match (self.assigned >> index & 1, self.added >> index & 1) {
            (1, _) => self.values.0[index],
            (_, 1) => row.0[index].saturating_add(self.values.0[index]),
            _ => row.0[index],
        };
        self.filter.is_none_or(|filter| filter.accepts(&row)).then(|| Row(std::array::from_fn(edit)))
    }
}

/// One statement. Outside a transaction it commits by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    /// `BEGIN`, which first commits a transaction that is open.
    Begin,
    /// `BEGIN` at READ COMMITTED: each plain read sees the latest commit, and no gap is locked.
    BeginReadCommitted,
    /// `COMMIT`.
    Commit,
    /// `ROLLBACK`.
    Rollback,
    /// A statement on the row with this id. [`Table`]'s methods make these.
    Row(&'static Table, i64, Access),
    /// The ids of the rows that a filter accepts, and that are at least so many seconds old.
    Find(&'static Table, Filter, u32),
    /// The ids of up to so many rows that a filter accepts, locked.
    LockFirst(&'static Table, Filter, u32, LockOptions),
}

/// The locking clause of a `SELECT`. The default is `FOR UPDATE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LockOptions {
    mode: LockMode,
    wait_policy: WaitPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum LockMode {
    #[default]
    Exclusive,
    Shared,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum WaitPolicy {
    #[default]
    Wait,
    SkipLocked,
    NoWait,
}

impl fmt::Display for LockOptions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.mode {
            LockMode::Exclusive => "FOR UPDATE",
            LockMode::Shared => "FOR SHARE",
        })?;
        f.write_str(match self.wait_policy {
            WaitPolicy::Wait => "",
            WaitPolicy::SkipLocked => " SKIP LOCKED",
            WaitPolicy::NoWait => " NOWAIT",
        })
    }
}

/// What a statement does with its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Reads it from the snapshot.
    Select,
    /// Locks and reads it.
    Lock,
    /// Locks and reads it, with a clause other than a plain `FOR UPDATE`.
    LockWith(LockOptions),
    /// Creates it.
    Insert(Row),
    /// Changes it.
    Update(Edits),
    /// Removes it.
    Delete,
}

impl Statement {
    /// `FOR SHARE` in place of `FOR UPDATE`.
    ///
    /// # Panics
    /// Unless the statement comes from [`Table::lock`] or [`Table::lock_first`].
    #[must_use]
    pub fn for_share(self) -> Self {
        self.edit_lock_options(|options| options.mode = LockMode::Shared)
    }

    /// `SKIP LOCKED`: a row that would need a wait is left out. It panics as [`Self::for_share`] does.
    #[must_use]
    pub fn skip_locked(self) -> Self {
        self.edit_lock_options(|options| options.wait_policy = WaitPolicy::SkipLocked)
    }

    /// `NOWAIT`: a row that would need a wait gives [`SqlError::LockNotAvailable`]. It panics as [`Self::for_share`] does.
    #[must_use]
    pub fn nowait(self) -> Self {
        self.edit_lock_options(|options| options.wait_policy = WaitPolicy::NoWait)
    }

    fn edit_lock_options(mut self, edit: impl FnOnce(&mut LockOptions)) -> Self {
        if let Self::Row(_, _, access @ Access::Lock) = &mut self {
            *access = Access::LockWith(LockOptions::default());
        }
        match &mut self {
            Self::Row(_, _, Access::LockWith(options)) | Self::LockFirst(_, _, _, options) => edit(options),
            other => panic!("a locking clause needs a statement from `lock` or `lock_first`, not `{other}`"),
        }
        self
    }

    /// Whether its result depends on the database's clock.
    pub fn reads_clock(&self) -> bool {
        matches!(self, Self::Find(_, _, 1..))
    }

    /// The table's name and the id of the row that it locks.
    pub(crate) fn locked_row(&self) -> Option<(&'static str, i64)> {
        match self {
            Self::Row(table, id, access) if *access != Access::Select => Some((table.name, *id)),
            _ => None,
        }
    }
}

impl From<Update> for Statement {
    fn from(update: Update) -> Self {
        Self::Row(update.table, update.id, Access::Update(update.edits))
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (table, id, access) = match self {
            Self::Begin => return f.write_str("BEGIN"),
            Self::BeginReadCommitted => {
                return f.write_str("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN");
            }
            Self::LockFirst(table, filter, limit, options) => {
                let (name, filter) = (table.name, filter.text(table));
                return write!(f, "SELECT id FROM {name} WHERE {filter} ORDER BY id LIMIT {limit} {options}");
            }
            Self::Commit => return f.write_str("COMMIT"),
            Self::Rollback => return f.write_str("ROLLBACK"),
            Self::Find(table, filter, age) => {
                write!(f, "SELECT id FROM {} WHERE {}", table.name, filter.text(table))?;
                return if *age > 0 {
                    write!(f, " AND created <= NOW() - INTERVAL {age} SECOND")
                } else {
                    Ok(())
                };
            }
            Self::Row(table, id, access) => (table, id, access),
        };
        let Table { name, columns } = table;
        match access {
            Access::Select => write!(f, "SELECT * FROM {name} WHERE id = {id}"),
            Access::Lock => write!(f, "SELECT * FROM {name} WHERE id = {id} FOR UPDATE"),
            Access::LockWith(options) => write!(f, "SELECT * FROM {name} WHERE id = {id} {options}"),
            Access::Delete => write!(f, "DELETE FROM {name} WHERE id = {id}"),
            Access::Insert(row) => {
                write!(f, "INSERT INTO {name} VALUES ({id}")?;
                row.0[..columns.len()].iter().try_for_each(|value| write!(f, ", {value}"))?;
                f.write_str(")")
            }
            Access::Update(edits) => {
                let edit = |(index, column): (usize, &&str)| match edits.values.0[index] {
                    value if edits.assigned >> index & 1 == 1 => Some(format!("{column} = {value}")),
                    _ if edits.added >> index & 1 == 0 => None,
                    value if value < 0 => Some(format!("{column} = {column} - {}", value.unsigned_abs())),
                    value => Some(format!("{column} = {column} + {value}")),
                };
                let list: Vec<String> = columns.iter().enumerate().filter_map(edit).collect();
                write!(f, "UPDATE {name} SET {} WHERE id = {id}", list.join(", "))?;
                edits.filter.iter().try_for_each(|filter| write!(f, " AND {}", filter.text(table)))
            }
        }
    }
}

/// What a statement returned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rows {
    /// A transaction began or ended.
    Done,
    /// The row that was read, if it exists.
    One(Option<Row>),
    /// Whether a write found a row to write.
    Matched(bool),
    /// An `UPDATE` found its row, which already had the new values. MySQL reports 0 affected rows.
    Unchanged,
    /// The ids that were found, in order.
    Ids(Vec<i64>),
}

impl Rows {
    /// The row that a `SELECT` found.
    pub fn row(&self) -> Option<Row> {
        if let Self::One(row) = self { *row } else { None }
    }

    /// Whether a write found a row to write.
    pub fn matched(&self) -> bool {
        matches!(self, Self::Matched(true) | Self::Unchanged)
    }

    /// The count of rows that a write changed, which is what MySQL's clients report by default.
    pub fn count_affected_rows(&self) -> u64 {
        matches!(self, Self::Matched(true)).into()
    }

    /// The ids that [`Table::find`] or [`Table::lock_first`] found.
    pub fn ids(self) -> Vec<i64> {
        if let Self::Ids(ids) = self { ids } else { Vec::new() }
    }

    pub(crate) fn text(&self, statement: &Statement) -> String {
        match (self, statement) {
            (Self::One(Some(row)), Statement::Row(table, ..)) => {
                let named = table.columns.iter().zip(row.0).map(|(name, value)| format!("{name} {value}"));
                named.collect::<Vec<_>>().join(", ")
            }
            (Self::One(_) | Self::Matched(false), _) => "no row".into(),
            (Self::Matched(true), _) => "1 row".into(),
            (Self::Unchanged, _) => "1 row matched, 0 changed".into(),
            (Self::Ids(ids), _) => crate::report::text::format_excerpt(format!("{ids:?}").as_bytes(), 60),
            (Self::Done, _) => "OK".into(),
        }
    }
}

/// An error from the database, with MySQL's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum SqlError {
    /// The id is taken. The transaction stays open.
    #[error("error 1062: duplicate key")]
    DuplicateKey,
    /// There is no such table.
    #[error("error 1146: no such table")]
    NoTable,
    /// A row stayed locked for 50 seconds. The transaction stays open.
    #[error("error 1205: lock wait timeout")]
    LockWaitTimeout,
    /// The transaction was rolled back to end a deadlock.
    #[error("error 1213: deadlock")]
    Deadlock,
    /// The server rolled back an idle transaction and closed its connection.
    #[error("error 2006: the server has gone away")]
    Gone,
    /// NOWAIT met a locked row. The transaction stays open. MariaDB's number for this is 1205.
    #[error("error 3572: lock not available")]
    LockNotAvailable,
}
