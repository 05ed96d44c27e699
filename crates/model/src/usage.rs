//! What a stream has used, in the units that Kinesis bills.

use crate::stream::Stream;

/// A provisioned stream is billed for each record in these, and an on-demand one in whole KiB.
pub const PAYLOAD_UNIT_BYTES: u64 = 25 * 1024;
pub const KIB_UNIT_BYTES: u64 = 1024;
pub const HOUR_MS: u64 = 3_600_000;

/// The time that the stream's shards were open between two times, added up.
///
/// Closed shards expire. Before the newest shard whose parents are gone, the count is taken to be what it was then.
pub fn shard_ms(stream: &Stream, from_ms: u64, to_ms: u64) -> u64 {
    let lost_a_parent = |parents: &[_]| parents.iter().any(|parent| stream.find_shard(*parent).is_none());
    let orphans = stream.visible_shards().filter(|shard| lost_a_parent(&shard.parents));
    let known_from_ms = orphans.map(|shard| shard.opened_ms).max().unwrap_or(0);
    let open_time = |(opened_ms, closed_ms): (u64, u64)| {
        let opened_ms = if opened_ms <= known_from_ms { stream.created_ms } else { opened_ms };
        closed_ms.min(to_ms).saturating_sub(opened_ms.max(from_ms))
    };
    let lives = stream.visible_shards().map(|shard| (shard.opened_ms, shard.closed_ms().unwrap_or(u64::MAX)));
    lives.filter(|(_, closed_ms)| *closed_ms > known_from_ms).map(open_time).sum()
}
