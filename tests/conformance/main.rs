//! Every search gives each fault the same observable effect. Each module is one search's column of the table.

mod simulator;
mod table;
