//! The control leader's work for the board: its answers, and the expiry of silent members.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tristream_model::board::{Board, BoardCommand, GroupCommand, GroupKey, ItemKey, Session, Space};
use tristream_model::catalog::Command;
use tristream_model::limits::MIB;

use crate::messages::{Answer, Items, Refusal, Reply};
use crate::node::Core;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// After a longer gap between two looks, it was this node that was silent.
const STALL: Duration = Duration::from_millis(400);
const PAGE_BYTES: usize = MIB;

impl Core {
    /// A join is answered with what the member holds.
    pub(super) async fn command_board(&self, request: u128, command: BoardCommand) -> Answer {
        let joiner = match &command {
            BoardCommand::Group { stream, key, command: GroupCommand::Join(session, _) } => {
                Some((stream.clone(), key.clone(), *session))
            }
            _ => None,
        };
        self.commit(request, Command::Board(command)).await?;
        let Some((stream, key, session)) = joiner else { return Ok(Reply::Done) };
        Ok(Reply::Holdings(self.catalog().board.holdings(&stream, &key, session, 0)?))
    }

    pub async fn await_holdings(
        &self,
        (stream, key, session): (String, GroupKey, Session),
        known: u64,
        wait: Duration,
    ) -> Answer {
        let role = &self.control().ok_or(Refusal::NoReplica)?.role;
        let term = role.leads_in().filter(|_| self.cluster.has_majority()).ok_or(Refusal::NotLeader)?;
        if let Some(heard) = self.members_heard.lock().get_mut(&session) {
            *heard = Instant::now();
        }
        let has_news =
            |board: &Board| board.head.revision > known && board.group(&key).is_none_or(|it| it.revision > known);
        tokio::select! {
            biased;
            () = role.term_ended(term) => Err(Refusal::NotLeader),
            has_news = self.await_board(wait, has_news) => match has_news {
                true => Ok(Reply::Holdings(self.catalog().board.holdings(&stream, &key, session, known)?)),
                false => Ok(Reply::Done),
            }
        }
    }

    /// Whether the board comes to be as `wanted` within `wait`.
    pub async fn await_board(&self, wait: Duration, wanted: impl Fn(&Board) -> bool) -> bool {
        let mut changes = self.board_changed.subscribe();
        timeout(wait, changes.wait_for(|()| wanted(&self.catalog.borrow().board))).await.is_ok()
    }
}

pub(super) fn describe_group(board: &Board, key: &GroupKey) -> Reply {
    let Some(group) = board.group(key) else { return Reply::Done };
    let leases = board.leases_of(group).map(|(shard, lease)| {
        let mut lease = lease.clone();
        lease.checkpoint.state.clear();
        (shard, lease)
    });
    Reply::Group(group.clone(), leases.collect())
}

pub(super) fn items(board: &Board, keys: Vec<ItemKey>) -> Reply {
    let revision = board.space_revision(keys.first().map_or(Space::LeaseTables, |key| key.space));
    let items = keys.into_iter().filter_map(|key| board.item(&key).cloned().map(|item| (key, item))).collect();
    Reply::Items(Items { revision, items, more: false })
}

pub(super) fn items_from(board: &Board, from: ItemKey) -> Reply {
    let (revision, mut bytes) = (board.space_revision(from.space), 0);
    let mut rest = board.items_from(from).peekable();
    let page = std::iter::from_fn(|| {
        let (key, item) = rest.next_if(|_| bytes < PAGE_BYTES)?;
        bytes += key.cost(item);
        Some((key.clone(), item.clone()))
    });
    Reply::Items(Items { revision, items: page.collect(), more: rest.peek().is_some() })
}

/// Removes the members whose gateways have stopped renewing them. A new leader gives each a whole lease.
pub(super) async fn expire_members(node: &Arc<Core>) {
    node.members_heard.lock().clear();
    let mut looked = Instant::now();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let (catalog, now, mut silent) = (node.catalog(), Instant::now(), Vec::new());
        let was_deaf = now - std::mem::replace(&mut looked, now) > STALL || !node.cluster.has_majority();
        {
            let mut heard = node.members_heard.lock();
            let before = if was_deaf { HashMap::new() } else { std::mem::take(&mut *heard) };
            heard.clear();
            for (key, group) in catalog.board.groups() {
                let expired = group.members.iter().filter(|(session, member)| {
                    let last = *heard.entry(**session).or_insert(*before.get(session).unwrap_or(&now));
                    now - last > Duration::from_millis(member.lease_ms.into())
                });
                let expired: Vec<Session> = expired.map(|(session, _)| *session).collect();
                silent.extend((!expired.is_empty()).then(|| (key.clone(), expired)));
            }
        }
        let removals = silent.into_iter().filter_map(|(key, sessions)| {
            let stream = catalog.streams.values().find(|stream| stream.id == key.stream)?.name.clone();
            tracing::info!(stream, group = &*key.name, members = sessions.len(), "silent members lose their shards");
            let command = BoardCommand::Group { stream, key, command: GroupCommand::Leave(sessions) };
            Some(node.commit(fastrand::u128(..), Command::Board(command)))
        });
        futures::future::join_all(removals.collect::<Vec<_>>()).await;
    }
}
