//! Moves replicas when nodes are added or drained. Each group's leader changes its own members to
//! match the catalogue; this only decides on the moves, and records when they are done.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tristream_model::catalog::Command;
use tristream_model::rebalance::plan;

use crate::messages::{Reply, Request};
use crate::node::Core;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_WHILE_MOVING: Duration = Duration::from_millis(100);

pub(super) async fn run(node: &Core) {
    loop {
        let catalog = node.catalog();
        let (seating, groups) = (&catalog.cluster.seating, catalog.placements().collect::<Vec<_>>());
        let moving = groups.iter().filter(|(_, placement)| placement.moving.is_some());
        let wanted: Vec<_> = moving.map(|(group, placement)| (*group, seating.replicas_in(&placement.slots))).collect();
        let answers =
            join_all(wanted.iter().map(|(group, _)| node.cluster.call_leader(*group, Request::Voters(*group)))).await;
        let is_busy = !wanted.is_empty();
        let done = wanted.into_iter().zip(answers).filter(|((_, wanted), answer)| {
            matches!(answer, Ok(Reply::Voters(voters)) if *voters == wanted.iter().copied().collect::<BTreeSet<_>>())
        });
        let done: Vec<_> = done.map(|(group, _)| group).collect();

        let standings = node.cluster.standings();
        let able =
            standings.iter().filter(|(_, standing)| standing.caught_up && !standing.leaving && !standing.disk_full);
        let moves = plan(seating, &groups, &able.filter_map(|(id, _)| seating.seat_of(*id)).collect());
        let command = match (done.is_empty(), moves.is_empty()) {
            (false, _) => Command::FinishMoves(done),
            (true, false) => Command::BeginMoves(moves),
            (true, true) => {
                tokio::time::sleep(if is_busy { LOOK_WHILE_MOVING } else { LOOK_EVERY }).await;
                continue;
            }
        };
        if node.commit(fastrand::u128(..), command).await.is_err() {
            tokio::time::sleep(LOOK_WHILE_MOVING).await;
        }
    }
}
