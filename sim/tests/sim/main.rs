//! The simulator and the proof, through the public API.

mod designs;
mod expected_results;
mod generated;
mod library;
mod proof;
mod reductions;
mod soundness;
mod support;
mod timing;
mod world;
