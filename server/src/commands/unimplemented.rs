//! Redis's commands that we do not implement. Each answers with an error that says so.

use crate::command::Command;

macro_rules! unimplemented_commands {
    ($($name:literal)*) => { &[$(Command::unimplemented($name)),*] };
}

pub const COMMANDS: &[Command] = unimplemented_commands! {
    "arcount" "ardel" "ardelrange" "arget" "argetrange" "argrep" "arinfo" "arinsert" "arlastitems" "arlen"
    "armget" "armset" "arnext" "arop" "arring" "arscan" "arseek" "arset" "vadd" "vcard" "vdim" "vemb"
    "vgetattr" "vinfo" "vismember" "vlinks" "vrandmember" "vrange" "vrem" "vsetattr" "vsim"
    "restore-asking" "migrate" "trimslots" "failover" "psync" "replconf" "sync" "bgrewriteaof"
    "pfdebug" "pfselftest" "module|load" "module|loadex" "module|unload"
    "acl|load" "acl|save" "memory|doctor" "latency|doctor" "latency|graph" "latency|histogram"
};
