//! Mends damaged log entries from the other replicas.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tristream_raft_log::{Body, EntryId, GroupLog, LogError, ReadError, StoredSnapshot};

use super::Role;
use crate::messages::{EntryCopy, Payload, Refusal, Reply, Request};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// What this node can offer a peer that asks for entry `id`.
pub(crate) async fn copy_of(log: &GroupLog, id: EntryId) -> Result<EntryCopy, Refusal> {
    // In this order, so that an entry which is purged or removed meanwhile never looks superseded.
    let (last, is_held) = (log.last_id(), log.id_at(id.index) == Some(id));
    if id.index < log.first_index() {
        return Ok(EntryCopy::Purged);
    }
    let lacking = EntryCopy::Lacking { last: last.filter(|_| log.last_id().is_some()) };
    if !is_held {
        return Ok(lacking);
    }
    match log.read(id.index..id.index + 1, 0).await {
        Ok(entries) => {
            let entry = entries.into_iter().find(|entry| entry.id == id);
            Ok(entry.map_or(lacking, |entry| EntryCopy::Intact(Payload::new(entry.body))))
        }
        Err(ReadError::Purged) => Ok(EntryCopy::Purged),
        Err(ReadError::Damaged(_)) => Ok(EntryCopy::Lacking { last: None }),
        Err(_) => Err(Refusal::Busy),
    }
}

#[derive(Debug)]
enum Finding {
    Copy(Body),
    /// A peer has cut its log past the entry.
    Purged,
    /// A peer lacks it although it follows a later leader than any in our log. That leader would
    /// hold it had our copy helped to commit it.
    Superseded,
    /// Every peer lacks it.
    Nowhere,
    /// A peer that may have it did not answer.
    Open,
}

/// `newest` ends our log. The entry's own term would not do: a later leader may have committed it.
fn weigh(newest: EntryId, answers: Vec<EntryCopy>, peers: usize) -> Finding {
    let mut finding = if answers.len() >= peers { Finding::Nowhere } else { Finding::Open };
    for answer in answers {
        match answer {
            EntryCopy::Intact(body) => return Finding::Copy(body.into_body()),
            EntryCopy::Purged => finding = Finding::Purged,
            EntryCopy::Lacking { last: Some(last) } if (last.term, last.node) > (newest.term, newest.node) => {
                finding = Finding::Superseded;
            }
            EntryCopy::Lacking { .. } => {}
        }
    }
    finding
}

/// Asks the peers about `id` until their answers settle the matter.
async fn find(role: &Role, id: EntryId, newest: EntryId) -> Finding {
    loop {
        let (mut answers, peers) = (Vec::new(), role.other_holders());
        for peer in &peers {
            if let Ok(Reply::Entry(copy)) = role.around.cluster.call(*peer, Request::FetchEntry(role.group, id)).await {
                answers.push(copy);
            }
        }
        match weigh(newest, answers, peers.len()) {
            Finding::Open => tokio::time::sleep(ASK_AGAIN_AFTER).await,
            finding => return finding,
        }
    }
}

pub(super) async fn fetch(role: &Role, id: EntryId) -> io::Result<Body> {
    let lost = |why| Err(io::Error::other(format!("entry {} of group {} is damaged, and {why}", id.index, role.group)));
    // Giving up early drops nothing: `drop_unrepaired` asks again, with the end of the log.
    match find(role, id, id).await {
        Finding::Copy(body) => {
            role.around.repaired_entries.fetch_add(1, Ordering::Relaxed);
            Ok(body)
        }
        finding => {
            *role.unrepaired.lock() = Some(id);
            lost(if matches!(finding, Finding::Purged) {
                "has expired in the other zones"
            } else {
                "no other zone has it"
            })
        }
    }
}

/// For a replica that is not running: frees its log of a damaged entry that no peer could supply, if
/// that entry has expired or was never committed. Returns whether the damage is gone.
pub(crate) async fn drop_unrepaired(role: &Role, log: &GroupLog) -> Result<bool, LogError> {
    let unrepaired = role.unrepaired.lock().take();
    let Some(id) = unrepaired.filter(|id| log.id_at(id.index) == Some(*id)) else { return Ok(false) };
    match find(role, id, log.last_id().unwrap_or(id)).await {
        Finding::Copy(body) => return log.repair(id, body).await.map(|()| true),
        Finding::Superseded => log.truncate_from(id.index).await?,
        Finding::Purged => {
            let Some((last, snapshot)) = snapshot_past(role, id.index).await else { return Ok(false) };
            // What follows an entry that differs from the committed one cannot be committed either.
            if log.id_at(last.index) != Some(last) {
                log.truncate_from(last.index).await?;
            }
            log.save_snapshot(snapshot).await?;
            log.purge(last).await?;
            log.flush().await?;
        }
        _ => return Ok(false),
    }
    tracing::warn!(group = role.group, index = id.index, "dropped a damaged entry that the other zones no longer hold");
    Ok(true)
}

async fn snapshot_past(role: &Role, index: u64) -> Option<(EntryId, StoredSnapshot)> {
    for peer in role.other_holders() {
        if let Ok(Reply::Snapshot(Some(snapshot))) =
            role.around.cluster.call(peer, Request::FetchSnapshot(role.group)).await
            && let Some(last) = snapshot.last.filter(|last| last.index >= index)
        {
            return Some((last, *snapshot));
        }
    }
    None
}

/// The last write before a crash may be torn, or acknowledged and damaged since. Only the peers can
/// tell which, so the replica neither starts nor votes until they have.
pub(crate) async fn settle_doubt(role: &Role, log: &GroupLog) -> Result<(), LogError> {
    let Some(first) = log.doubtful_from() else { return Ok(()) };
    for index in first..log.last_id().map_or(0, |last| last.index + 1) {
        let Err(ReadError::Damaged(id)) = log.read(index..index + 1, 0).await else { continue };
        tracing::warn!(
            group = role.group,
            index,
            "the last write is incomplete; asking the other zones whether it counted"
        );
        match find(role, id, log.last_id().unwrap_or(id)).await {
            Finding::Copy(body) => log.repair(id, body).await?,
            Finding::Purged => {}
            Finding::Superseded | Finding::Nowhere | Finding::Open => {
                log.truncate_from(index).await?;
                break;
            }
        }
    }
    log.clear_doubt().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_dropped_only_when_it_cannot_have_been_committed() {
        let id = EntryId { term: 2, node: 1, index: 9 };
        let lacking = |term| EntryCopy::Lacking { last: Some(EntryId { term, node: 1, index: 8 }) };
        assert!(matches!(weigh(id, vec![lacking(2)], 2), Finding::Open));
        assert!(matches!(weigh(id, vec![lacking(2), lacking(1)], 2), Finding::Nowhere));
        assert!(matches!(weigh(id, vec![lacking(3)], 2), Finding::Superseded));
        assert!(matches!(weigh(id, vec![lacking(2), EntryCopy::Intact(Payload::default())], 2), Finding::Copy(_)));
        assert!(matches!(weigh(id, vec![], 0), Finding::Nowhere));
    }
}
