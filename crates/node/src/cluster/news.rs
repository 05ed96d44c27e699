//! What a node tells those who ping it: the groups that it leads, and its standing.
//! Groups stay quiet when idle, so this is all that shows a leader to be alive.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::watch;
use tristream_model::GroupId;

use crate::messages::{Pong, Standing};

/// A ping with no news is answered after this long, which sets the pace of liveness.
const PING_INTERVAL: Duration = Duration::from_millis(100);
/// A caller that is further behind gets all claims again.
const KEPT_CHANGES: usize = 4096;

#[derive(Default)]
pub(crate) struct News {
    state: RwLock<State>,
    version: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    led: HashMap<GroupId, u64>,
    /// One for each version up to the present; `None` for a change of standing.
    changes: VecDeque<Option<GroupId>>,
    standing: Standing,
}

impl News {
    pub fn term_in(&self, group: GroupId) -> Option<u64> {
        self.state.read().led.get(&group).copied()
    }

    pub fn led_groups(&self) -> Vec<GroupId> {
        let mut groups: Vec<_> = self.state.read().led.keys().copied().collect();
        groups.sort_unstable();
        groups
    }

    pub fn standing(&self) -> Standing {
        self.state.read().standing.clone()
    }

    pub fn is_caught_up(&self) -> bool {
        self.state.read().standing.caught_up
    }

    pub fn is_disk_full(&self) -> bool {
        self.state.read().standing.disk_full
    }

    /// Has waiting pings answered now.
    pub(super) fn announce(&self) {
        self.publish(&mut self.state.write(), None);
    }

    /// Returns whether this is news.
    pub(super) fn claim(&self, group: GroupId, term: Option<u64>) -> bool {
        let mut state = self.state.write();
        let before = match term {
            Some(term) => state.led.insert(group, term),
            None => state.led.remove(&group),
        };
        if before != term {
            self.publish(&mut state, Some(group));
        }
        before != term
    }

    pub fn change_standing(&self, change: impl FnOnce(&mut Standing)) {
        let mut state = self.state.write();
        let before = state.standing.clone();
        change(&mut state.standing);
        if before != state.standing {
            self.publish(&mut state, None);
        }
    }

    fn publish(&self, state: &mut State, change: Option<GroupId>) {
        if state.changes.len() == KEPT_CHANGES {
            state.changes.pop_front();
        }
        state.changes.push_back(change);
        self.version.send_modify(|version| *version += 1);
    }

    /// Waits for news since version `known`, but no longer than the ping interval.
    pub async fn pong(&self, known: Option<u64>, now_ms: impl FnOnce() -> u64) -> Pong {
        let mut versions = self.version.subscribe();
        let _ = tokio::time::timeout(PING_INTERVAL, versions.wait_for(|version| Some(*version) != known)).await.is_ok();
        let state = self.state.read();
        let version = *self.version.borrow();
        let missed =
            known.and_then(|known| version.checked_sub(known)).filter(|missed| *missed <= state.changes.len() as u64);
        let claims = match missed {
            Some(missed) => {
                let changed = state.changes.iter().rev().take(missed as usize).flatten();
                changed.map(|group| (*group, state.led.get(group).copied())).collect()
            }
            None => state.led.iter().map(|(group, term)| (*group, Some(*term))).collect(),
        };
        Pong {
            time_ms: now_ms(),
            version,
            complete: missed.is_none(),
            claims,
            standing: state.standing.clone(),
            seating: None,
        }
    }
}
