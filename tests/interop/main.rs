//! Tests that need outside programs. `scripts/test-interop` installs those and runs this target.

mod checkout;
mod fidelity;
mod gates;
mod hunt;
mod init;
mod innodb;
mod libraries;
mod php_workers;
mod recipes;
mod support;
mod timeline;
mod topology;
