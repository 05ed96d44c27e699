use std::collections::BTreeMap;

use bytes::Bytes;

use super::*;
use crate::catalog::{Catalog, Closed, Command, NewStream, Proposed, Row, StreamCommand};
use crate::placement::Member as Node;
use crate::reshard::Step;
use crate::{ErrorKind, Position};

/// A catalogue with the stream `s` and its group `g`.
struct Rig {
    catalog: Catalog,
    index: u64,
}

impl Rig {
    fn new(shards: u32) -> Self {
        let node = Node { node: 1, zone: "a".into(), peer_address: String::new() };
        let mut rig = Self { catalog: Catalog::founded(&[node]), index: 0 };
        let stream = NewStream { name: "s".into(), shards: Some(shards), ..NewStream::default() };
        rig.run(Command::CreateStream(stream)).unwrap();
        rig.group(GroupCommand::Create(Origin::default())).unwrap();
        rig
    }

    fn run(&mut self, command: Command) -> Result<()> {
        self.index += 1;
        let request = self.index.into();
        self.catalog.apply(self.index, 1_000, Proposed { request, shard_limit: 1_000, command });
        self.catalog.outcome(request).unwrap().clone()
    }

    fn stream(&self) -> Arc<Stream> {
        self.catalog.streams["s"].clone()
    }

    fn change_stream(&mut self, command: StreamCommand) -> Result<()> {
        self.run(Command::Stream { name: "s".into(), id: None, command })
    }

    fn key(&self) -> GroupKey {
        GroupKey { stream: self.stream().id, name: "g".into() }
    }

    fn group(&mut self, command: GroupCommand) -> Result<()> {
        self.run(Command::Board(BoardCommand::Group { stream: "s".into(), key: self.key(), command }))
    }

    fn join(&mut self, session: Session) {
        self.group(GroupCommand::Join(session, Member { name: session.to_string(), lease_ms: 1_000 })).unwrap();
    }

    fn leases(&self) -> BTreeMap<ShardId, Lease> {
        let board = &self.catalog.board;
        board.leases_of(board.group(&self.key()).unwrap()).map(|(shard, lease)| (shard, lease.clone())).collect()
    }

    fn held(&self) -> Vec<(ShardId, Holder)> {
        self.leases().into_iter().filter_map(|(shard, lease)| Some((shard, lease.holder?))).collect()
    }

    fn held_shards(&self) -> Vec<u32> {
        self.held().iter().map(|(shard, _)| shard.0).collect()
    }

    fn mark(&mut self, (shard, holder): (ShardId, Holder), index: u64, release: bool, finished: bool) -> Result<()> {
        let checkpoint = Some(Checkpoint { position: Position::before_entry(index), inner: 0, state: "x".into() });
        let mark = Mark { shard, epoch: holder.epoch, checkpoint, release, finished };
        self.group(GroupCommand::Commit(holder.session, vec![mark]))
    }

    fn reshard(&mut self, step: Step) {
        self.change_stream(StreamCommand::Reshard(vec![step])).unwrap();
        let stream = self.stream();
        let closing = stream.shards.iter().filter(|shard| shard.state == crate::stream::ShardState::Closing);
        let closed = closing.map(|shard| Closed { shard: shard.id, end_index: 9, closed_ms: 1_000 }).collect();
        self.change_stream(StreamCommand::FinishRound(closed)).unwrap();
    }

    fn edit(&mut self, table: &str, key: &str, expected: Option<u64>, change: Change) -> Result<()> {
        let key = ItemKey::new(Space::LeaseTables, table, key);
        self.run(Command::Board(BoardCommand::Edit(vec![Edit { key, expected, change }])))
    }
}

#[test]
fn a_checkpoint_needs_the_present_epoch_and_moves_back_only_by_a_reset() {
    let mut rig = Rig::new(1);
    rig.join(1);
    let first = rig.held()[0];
    rig.mark(first, 5, false, false).unwrap();
    assert_eq!(rig.mark(first, 4, false, false).unwrap_err().kind, ErrorKind::InvalidArgument);

    rig.group(GroupCommand::Leave(vec![1])).unwrap();
    rig.join(1);
    assert_eq!(rig.mark(first, 6, false, false).unwrap_err().kind, ErrorKind::Fenced);
    assert_eq!(rig.leases()[&ShardId(0)].checkpoint.position.index, 5);

    let second = rig.held()[0];
    rig.group(GroupCommand::Reset(Origin::default())).unwrap();
    assert_eq!(rig.mark(second, 6, false, false).unwrap_err().kind, ErrorKind::Fenced);
    assert_eq!(rig.leases()[&ShardId(0)].checkpoint, Checkpoint::default());
}

#[test]
fn a_child_waits_for_both_parents_and_begins_again_when_one_is_rewound() {
    let mut rig = Rig::new(2);
    rig.join(1);
    rig.reshard(Step::Merge { shard: ShardId(0), adjacent: ShardId(1) });
    rig.mark(rig.held()[0], 9, true, true).unwrap();
    assert_eq!(rig.held_shards(), [1]);
    rig.mark(rig.held()[0], 9, true, true).unwrap();
    assert_eq!(rig.held_shards(), [2]);

    rig.mark(rig.held()[0], 3, false, false).unwrap();
    rig.group(GroupCommand::Rewind(ShardId(0), Position::before_entry(2))).unwrap();
    let child = &rig.leases()[&ShardId(2)];
    assert_eq!(
        (rig.held_shards(), child.holder, child.checkpoint.position),
        (vec![0], None, Position::before_entry(1))
    );
}

#[test]
fn the_children_of_a_parent_that_expired_unfinished_begin_and_are_told() {
    let mut rig = Rig::new(1);
    rig.reshard(Step::Split { shard: ShardId(0), at: 7 });
    rig.change_stream(StreamCommand::ExpireShards { now_ms: u64::MAX }).unwrap();
    rig.join(1);
    assert_eq!(rig.held_shards(), [1, 2]);
    rig.mark(rig.held()[0], 1, false, false).unwrap();
    assert_eq!(rig.leases().values().map(|lease| lease.skipped_expired).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_deleted_stream_takes_its_groups_with_it() {
    let mut rig = Rig::new(3);
    rig.change_stream(StreamCommand::Delete { with_consumers: true }).unwrap();
    assert_eq!(rig.catalog.board.rows_since(&Board::default()).len(), 1);
    assert_eq!(rig.group(GroupCommand::Create(Origin::default())).unwrap_err().kind, ErrorKind::NotFound);
}

#[test]
fn through_any_history_each_ready_shard_has_one_holder_the_spread_ends_even_and_the_rows_tell_all() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(random.u32(1..40));
        let (mut stored, mut rows) = (Catalog::default(), BTreeMap::<String, Row>::new());
        for _ in 0..60 {
            let before = rig.held();
            match (random.u8(..8), random.choice(&before)) {
                (0 | 1, _) => rig.join(random.u64(..8)),
                (2, _) => rig.group(GroupCommand::Leave(vec![random.u64(..8)])).unwrap(),
                (3, _) => {
                    let stream = rig.stream();
                    let shard = random.choice(stream.ring()).unwrap();
                    rig.reshard(Step::Split { shard: shard.id, at: shard.range.middle() });
                }
                (_, Some(held)) => {
                    let closed = !rig.stream().shard(held.0).unwrap().is_open();
                    rig.mark(*held, rig.index, true, closed).unwrap();
                }
                _ => {}
            }
            let (stream, leases) = (rig.stream(), rig.leases());
            let members = &rig.catalog.board.group(&rig.key()).unwrap().members;
            for shard in &stream.shards {
                let (lease, parents_done) = (&leases[&shard.id], shard.parents.iter().all(|it| leases[it].finished));
                let is_due = parents_done && !lease.finished && !members.is_empty();
                assert_eq!(lease.holder.is_some_and(|it| members.contains_key(&it.session)), is_due, "seed {seed}");
            }
            for (key, row) in rig.catalog.rows_since(&stored) {
                row.map(|row| rows.insert(key.clone(), row)).unwrap_or_else(|| rows.remove(&key));
            }
            stored = rig.catalog.clone();
        }
        assert_eq!(rows.into_values().collect::<Catalog>(), rig.catalog, "seed {seed}");

        rig.join(8);
        let asked = rig.held().into_iter().filter(|(_, holder)| holder.leaving);
        asked.for_each(|held| rig.mark(held, rig.index, true, false).unwrap());
        let (held, group) = (rig.held(), rig.catalog.board.group(&rig.key()).unwrap());
        assert!(held.iter().all(|(_, holder)| !holder.leaving), "one round of hand-overs is enough; seed {seed}");
        let counts = || group.members.keys().map(|it| held.iter().filter(|(_, holder)| holder.session == *it).count());
        assert!(counts().max().unwrap() - counts().min().unwrap() <= 1, "seed {seed}");
    }
}

#[test]
fn an_edit_needs_the_version_that_it_saw_and_a_table_is_bounded_and_goes_with_its_definition() {
    let mut rig = Rig::new(1);
    rig.edit("", "t", None, Change::Put("definition".into())).unwrap();
    let defined = rig.index;
    assert_eq!(rig.edit("", "t", None, Change::Remove).unwrap_err().kind, ErrorKind::Conflict);

    let value = |bytes| Change::Put(Bytes::from(vec![0; bytes]));
    assert_eq!(rig.edit("t", "k", None, value(MAX_ITEM_BYTES)).unwrap_err().kind, ErrorKind::InvalidArgument);
    let refused =
        (0..100).find_map(|n| rig.edit("t", &n.to_string(), None, value(100 << 10)).err().map(|it| (n, it.kind)));
    assert_eq!(refused, Some((81, ErrorKind::LimitExceeded)));
    rig.edit("u", "k", None, value(1)).unwrap();

    rig.edit("", "t", Some(defined), Change::Remove).unwrap();
    assert_eq!((rig.catalog.board.items.len(), rig.catalog.board.table_bytes.len()), (1, 1));
}
