//! Sorted sets, and the replies that their commands share.

pub mod combine;
pub mod members;
pub mod pop;
pub mod ranges;

use super::prelude::*;
use crate::types::ZSet;

/// Starts an array of `len` members for [`write_member`].
fn start_members(len: usize, with_scores: bool, out: &mut Reply) {
    out.array(if with_scores && !out.resp3 { len * 2 } else { len });
}

/// With its score, a member is a pair in RESP3 and two elements in RESP2.
#[inline]
fn write_member(member: &[u8], score: f64, with_scores: bool, out: &mut Reply) {
    if with_scores && out.resp3 {
        out.array(2);
    }
    out.bulk(member);
    if with_scores {
        out.double(score);
    }
}
