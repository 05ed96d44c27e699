//! Members made with the Rust client's processors.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tristream_client::v1::StoredRecord;
use tristream_client::{
    Client, ErrorKind, GroupOptions, LeaseEvent, Place, Processor, ProcessorError, SequenceNumber, ShardId, UserRecord,
    record,
};
use tristream_model::aggregate::{Inner, pack};

use super::{await_no_lag, await_spread, shards};
use crate::harness::*;

/// What the processors of all members were told, in order.
#[derive(Clone, Default)]
struct Journal {
    records: Arc<Mutex<Vec<StoredRecord>>>,
    calls: Arc<Mutex<Vec<(u32, &'static str)>>>,
    /// The processors of these shards do not return from `records`.
    stalled: watch::Sender<Vec<u32>>,
}

struct Scribe(ShardId, Journal);

impl Scribe {
    fn note(&self, call: &'static str) -> Result<(), ProcessorError> {
        self.1.calls.lock().push((self.0.0, call));
        Ok(())
    }
}

impl Processor for Scribe {
    async fn start(&mut self, _: Option<SequenceNumber>) -> Result<(), ProcessorError> {
        self.note("start")
    }

    async fn records(&mut self, records: Vec<UserRecord>) -> Result<(), ProcessorError> {
        self.1.stalled.subscribe().wait_for(|stalled| !stalled.contains(&self.0.0)).await?;
        if records.iter().any(|record| record.data == "poison") {
            return Err("cannot digest that".into());
        }
        let stored = |UserRecord { sequence_number, arrival_ms, partition_key, data, .. }| StoredRecord {
            sequence_number,
            arrival_ms,
            partition_key,
            data,
        };
        self.1.records.lock().extend(records.into_iter().map(stored));
        Ok(())
    }

    async fn shard_ended(&mut self) -> Result<(), ProcessorError> {
        self.note("ended")
    }

    async fn shutdown(&mut self) -> Result<(), ProcessorError> {
        self.note("shutdown")
    }

    async fn lease_lost(&mut self) {
        self.note("lost").unwrap();
    }
}

struct Member(oneshot::Sender<()>, JoinHandle<Result<(), ProcessorError>>);

impl Journal {
    fn join(&self, client: &Client, options: GroupOptions) -> Member {
        let ((stop, stopped), client, journal) = (oneshot::channel(), client.clone(), self.clone());
        let new_processor = move |shard| Scribe(shard, journal.clone());
        Member(stop, tokio::spawn(async move { client.consume("s", "g", options, new_processor, stopped).await }))
    }

    fn calls_of(&self, shard: u32) -> Vec<&'static str> {
        self.calls.lock().iter().filter(|(it, _)| *it == shard).map(|(_, call)| *call).collect()
    }

    async fn await_records(&self, count: usize) {
        eventually("the processors have the records", async || self.records.lock().len() >= count).await;
    }
}

impl Member {
    async fn leave(self) {
        drop(self.0);
        in_time("the member leaves", self.1).await.unwrap().unwrap();
    }
}

/// A lease that no busy machine outlasts, and no checkpoint but those of hand-overs.
fn only_hand_overs() -> GroupOptions {
    GroupOptions { lease: 2 * DEADLINE, checkpoint_every: 2 * DEADLINE, ..GroupOptions::default() }
}

#[tokio::test]
async fn members_come_and_go_and_shards_split_and_merge_under_traffic_with_nothing_repeated_or_out_of_order() {
    let cluster = Cluster::three_zones().await;
    let (client, journal) = (cluster.client().await, Journal::default());
    create(&client, "s", 5).await;
    let traffic = Traffic::start(&client, "s").await;

    let first = journal.join(&client, only_hand_overs());
    await_spread(&client, &[5]).await;
    let second = journal.join(&cluster.client_of(1).await, only_hand_overs());
    await_spread(&client, &[3, 2]).await;
    traffic.flows().await;
    let third = journal.join(&cluster.client_of(2).await, only_hand_overs());
    await_spread(&client, &[2, 2, 1]).await;
    for (count, spread) in [(9, [3, 3, 3]), (4, [2, 1, 1])] {
        client.set_shard_count("s", count).await.unwrap();
        await_spread(&client, &spread).await;
        traffic.flows().await;
    }
    first.leave().await;
    await_spread(&client, &[2, 2]).await;
    second.leave().await;

    let ledger = traffic.finish().await;
    journal.await_records(ledger.count()).await;
    third.leave().await;
    ledger.check(&journal.records.lock());
    assert!(shards(&client).await.iter().all(|shard| shard.lag_ms == 0 && shard.owner.is_empty()));
    assert!(journal.calls.lock().iter().all(|(_, call)| *call != "lost"));
}

#[tokio::test]
async fn a_group_that_starts_after_a_merge_and_a_split_gets_one_key_in_its_order() {
    let cluster = Cluster::one_node().await;
    let (client, journal) = (cluster.client().await, Journal::default());
    create(&client, "s", 2).await;
    put_one(&client, "s", "key", "1").await;
    client.merge_shards("s", ShardId(0), ShardId(1)).await.unwrap();
    put_one(&client, "s", "key", "2").await;
    client.split_shard("s", ShardId(2), None).await.unwrap();
    put_one(&client, "s", "key", "3").await;

    let member = journal.join(&client, GroupOptions { stop_at_tip: true, ..only_hand_overs() });
    in_time("the member reaches the tip", member.1).await.unwrap().unwrap();
    assert_eq!(texts(&journal.records.lock()), ["1", "2", "3"]);
    assert_eq!([journal.calls_of(2), journal.calls_of(3)], [["start", "ended"], ["start", "shutdown"]]);
    let finished: Vec<_> = shards(&client).await.iter().map(|shard| shard.finished).collect();
    assert_eq!(finished, [true, true, true, false, false]);
}

#[tokio::test]
async fn a_processor_that_pauses_for_many_leases_keeps_its_shard_holds_up_no_other_and_misses_nothing() {
    let cluster = Cluster::one_node().await;
    let (client, journal) = (cluster.client().await, Journal::default());
    create(&client, "s", 2).await;
    journal.stalled.send_replace(vec![0]);
    let lease = Duration::from_secs(4);
    let member = journal.join(&client, GroupOptions { lease, ..GroupOptions::default() });
    put_mib(&client, "s", 24).await;
    let stored = read_all(&client, "s").await;
    journal.await_records(stored.iter().filter(|it| number(&it.sequence_number).shard == ShardId(1)).count()).await;

    tokio::time::sleep(3 * lease).await;
    assert!(shards(&client).await[0].lag_ms >= 3 * lease.as_millis() as u64);
    journal.stalled.send_replace(Vec::new());
    await_no_lag(&client).await;
    member.leave().await;
    assert_eq!((journal.records.lock().len(), journal.calls_of(0)), (stored.len(), vec!["start", "shutdown"]));
}

#[tokio::test]
async fn a_group_rides_out_the_death_of_each_zone_and_of_all_with_no_gap() {
    let mut cluster = Cluster::three_zones().await;
    let (client, journal) = (cluster.client().await, Journal::default());
    create(&client, "s", 4).await;
    let options = GroupOptions { checkpoint_every: Duration::from_millis(50), ..GroupOptions::default() };
    let members = [journal.join(&client, options.clone()), journal.join(&client, options.clone())];
    let traffic = Traffic::start(&client, "s").await;
    for zone in 0..3 {
        cluster.kill(zone).await;
        traffic.flows().await;
        cluster.start(zone).await;
    }
    let ledger = traffic.finish().await;
    await_no_lag(&client).await;
    for member in members {
        member.leave().await;
    }
    let mut seen = HashSet::new();
    journal.records.lock().retain(|record| seen.insert(record.sequence_number.clone()));
    ledger.check(&journal.records.lock());

    cluster.kill_all().await;
    cluster.start_all().await;
    put_one(&client, "s", "key", "the only new one").await;
    let later = Journal::default();
    let member = later.join(&client, GroupOptions { stop_at_tip: true, ..options });
    in_time("the member reaches the tip", member.1).await.unwrap().unwrap();
    assert_eq!(texts(&later.records.lock()), ["the only new one"]);
}

#[tokio::test]
async fn a_processors_error_stops_the_member_and_its_records_come_again() {
    let cluster = Cluster::one_node().await;
    let (client, journal) = (cluster.client().await, Journal::default());
    create(&client, "s", 1).await;
    put_one(&client, "s", "key", "poison").await;
    for _ in 0..2 {
        let member = journal.join(&client, GroupOptions::default());
        let error = in_time("the member stops", member.1).await.unwrap().unwrap_err();
        assert_eq!(error.to_string(), "cannot digest that");
    }
    assert_eq!(shards(&client).await[0].checkpoint, "");
}

#[tokio::test]
async fn a_checkpoint_inside_an_aggregate_resumes_there_with_its_state_and_a_reset_fences_it() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let inner = |data: &'static str| Inner { key: "k".into(), explicit_hash_key: None, data: data.into() };
    put(&client, "s", vec![record("k", pack(["a", "b", "c"].map(inner))), record("k", "d")]).await;

    let mut membership = client.join("s", "g", &only_hand_overs());
    let mut take = async || {
        let mut lease = membership.next().await.unwrap().unwrap();
        let LeaseEvent::Page(mut page) = lease.next().await else { panic!("no page came") };
        (lease.unpack(&mut page), lease)
    };
    let (records, lease) = take().await;
    let places: Vec<_> = records.iter().map(|record| record.sub_sequence_number).collect();
    assert_eq!(places, [Some(0), Some(1), Some(2), None]);
    lease.release(Some(Place::after_record(&records[1]).unwrap()), "two done".into()).await.unwrap();

    let (rest, mut lease) = take().await;
    assert_eq!((&rest[..], &lease.state[..]), (&records[2..], &b"two done"[..]));
    client.reset_group("s", "g", tristream_client::Start::Oldest).await.unwrap();
    let late = lease.checkpoint(Place::after_record(&rest[1]).unwrap(), Default::default()).await;
    assert_refused(late, ErrorKind::Fenced, &["shardId-000000000000"]);
    assert_eq!(take().await.0, records);
    assert!(matches!(lease.next().await, LeaseEvent::Lost));
}

#[tokio::test]
async fn of_two_members_with_one_name_one_stops_and_says_so() {
    let cluster = Cluster::one_node().await;
    let (client, journal) = (cluster.client().await, Journal::default());
    create(&client, "s", 1).await;
    let twin = GroupOptions { member: Some("twin".into()), ..only_hand_overs() };
    let (mut first, mut second) = (journal.join(&client, twin.clone()), journal.join(&client, twin));
    let (stopped, _, _) = in_time("one stops", futures::future::select_all([&mut first.1, &mut second.1])).await;
    assert_mentions(&stopped.unwrap().unwrap_err().to_string(), &["another member", "twin"]);
    put_one(&client, "s", "k", "1").await;
    journal.await_records(1).await;
}
