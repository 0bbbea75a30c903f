//! The server through its sockets, its handle and its command line.

mod bench;
mod command_line;
mod configuration;
mod controls;
mod embedding;
mod init;
mod limits;
mod output;
mod persistence;
mod run;
mod scenario;
mod support;
mod topology;
