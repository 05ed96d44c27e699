//! The bare `Consume` call, as a client in any language makes it, and what it refuses.

use futures::StreamExt;
use tokio::sync::mpsc;
use tonic::Streaming;
use tristream_client::v1::consume_request::Message;
use tristream_client::v1::consume_response::Event;
use tristream_client::v1::{Assigned, Checkpoint, ConsumeRequest, ConsumeResponse, Heartbeat, Join, Page};
use tristream_client::{Error, ErrorKind, Result, Start};
use tristream_proto::error_from_status;

use super::{await_spread, shards};
use crate::harness::*;

struct Call {
    requests: mpsc::Sender<Message>,
    responses: Streaming<ConsumeResponse>,
}

fn join(member: &str, lease_ms: u32) -> Join {
    Join { stream: "s".into(), group: "g".into(), member: member.into(), lease_ms, ..Join::default() }
}

impl Call {
    async fn open(cluster: &Cluster, gateway: usize, first: Message) -> Result<Self> {
        let (requests, mut sent) = mpsc::channel(16);
        requests.send(first).await.unwrap();
        let sent = futures::stream::poll_fn(move |context| sent.poll_recv(context));
        let response = cluster.stub(gateway).consume(sent.map(|it| ConsumeRequest { message: Some(it) })).await;
        Ok(Self { requests, responses: response.map_err(|status| error_from_status(&status).unwrap())?.into_inner() })
    }

    async fn join(cluster: &Cluster, join: Join) -> Self {
        Self::open(cluster, 0, Message::Join(join)).await.unwrap()
    }

    /// Answers heartbeats until an event comes that `pick` takes.
    async fn until<T>(&mut self, pick: impl Fn(Event) -> Option<T>) -> Result<T> {
        in_time("the event comes", async {
            loop {
                let response = self.responses.message().await.map_err(|status| error_from_status(&status).unwrap())?;
                let _ = self.requests.try_send(Message::Heartbeat(Heartbeat {}));
                if let Some(picked) = pick(response.unwrap().event.unwrap()) {
                    return Ok(picked);
                }
            }
        })
        .await
    }

    async fn assigned(&mut self) -> Assigned {
        self.until(|event| if let Event::Assigned(assigned) = event { Some(assigned) } else { None }).await.unwrap()
    }

    async fn records(&mut self) -> Page {
        let with_records =
            |event| if let Event::Page(page) = event { Some(page).filter(|it| !it.records.is_empty()) } else { None };
        self.until(with_records).await.unwrap()
    }

    async fn checkpoint(&mut self, held: &Assigned, checkpoint: Checkpoint) -> Result<()> {
        let checkpoint = Checkpoint { shard_id: held.shard_id.clone(), epoch: held.epoch, ..checkpoint };
        let _ = self.requests.send(Message::Checkpoint(checkpoint)).await;
        let answer =
            self.until(|event| if let Event::Checkpointed(it) = event { Some(it.error) } else { None }).await?;
        answer.map_or(Ok(()), |error| Err(Error::from(&error)))
    }
}

fn at(number: impl ToString) -> Checkpoint {
    Checkpoint { sequence_number: number.to_string(), ..Checkpoint::default() }
}

#[tokio::test]
async fn a_bad_checkpoint_is_refused_with_its_reason_and_changes_nothing() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    create(&client, "other", 1).await;
    let (first, second) = (put_one(&client, "s", "k", "1").await, put_one(&client, "s", "k", "2").await);
    let mut call = Call::join(&cluster, Join { window_pages: 1, ..join("m", 600_000) }).await;
    let (held, page) = (call.assigned().await, call.records().await);
    call.checkpoint(&held, at(second)).await.unwrap();

    // With no credit, this one is not delivered.
    let undelivered = put_one(&client, "s", "k", "3").await;
    let foreign = put_one(&client, "other", "k", "1").await;
    for (checkpoint, words) in [
        (at(undelivered), "beyond what shardId-000000000000 has delivered"),
        (at(first), "only a reset"),
        (at(foreign), "another stream"),
        (Checkpoint { sub_sequence_number: Some(0), ..at(&page.continuation) }, "sub-sequence"),
        (Checkpoint { state: random_bytes(0, 2 * MIB), ..at(second) }, "the limit is 1 MiB"),
    ] {
        assert_refused(call.checkpoint(&held, checkpoint).await, ErrorKind::InvalidArgument, &[words]);
    }
    let earlier = Assigned { epoch: held.epoch - 1, ..held.clone() };
    assert_refused(call.checkpoint(&earlier, at(second)).await, ErrorKind::Fenced, &["epoch"]);

    drop(call);
    await_spread(&client, &[]).await;
    assert_eq!(texts(&Call::join(&cluster, join("n", 0)).await.records().await.records), ["3"]);
}

#[tokio::test]
async fn a_bad_join_is_refused_and_makes_no_group() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    for (join, kind, words) in [
        (Join { stream: "missing".into(), ..join("m", 0) }, ErrorKind::NotFound, "stream missing"),
        (Join { group: "a b".into(), ..join("m", 0) }, ErrorKind::InvalidArgument, "group name"),
        (join("\x1b[2J", 0), ErrorKind::InvalidArgument, "member name"),
        (join("m", 499), ErrorKind::InvalidArgument, "from 500 to 600000"),
        (Join { window_pages: 65, ..join("m", 0) }, ErrorKind::InvalidArgument, "from 1 to 64"),
        (Join { existing_only: true, ..join("m", 0) }, ErrorKind::NotFound, "has no group g"),
    ] {
        let joining = async { Call::open(&cluster, 0, Message::Join(join)).await?.until(Some).await };
        assert_refused(joining.await, kind, &[words]);
    }
    assert_refused(
        Call::open(&cluster, 0, Message::Heartbeat(Heartbeat {})).await,
        ErrorKind::InvalidArgument,
        &["Join"],
    );
    assert_eq!(client.list_groups("s").await.unwrap(), []);
}

#[tokio::test]
async fn a_member_that_is_silent_past_its_lease_loses_its_shard_and_its_late_checkpoint_is_refused() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let number = put_one(&client, "s", "k", "1").await;
    let mut frozen = Call::join(&cluster, join("frozen", 3_000)).await;
    let (held, _) = (frozen.assigned().await, frozen.records().await);

    let mut next = Call::join(&cluster, join("next", 600_000)).await;
    assert!(next.assigned().await.epoch > held.epoch);
    assert_refused(frozen.checkpoint(&held, at(number)).await, ErrorKind::Fenced, &["silent"]);
    assert_eq!((texts(&next.records().await.records), &*shards(&client).await[0].checkpoint), (vec!["1"], ""));
}

#[tokio::test]
async fn a_member_that_will_not_hand_over_loses_the_shard() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let mut stubborn = Call::join(&cluster, join("stubborn", 4_000)).await;
    stubborn.assigned().await;
    let mut next = Call::join(&cluster, join("next", 600_000)).await;
    let lost = stubborn.until(|event| if let Event::Lost(lease) = event { Some(lease) } else { None }).await.unwrap();
    assert_eq!(next.assigned().await.shard_id, lost.shard_id);
}

#[tokio::test]
async fn the_shards_of_a_member_whose_gateway_died_move_on_and_deleting_the_group_ends_its_calls() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    client.create_group("s", "g", Start::Latest).await.unwrap();
    let mut stranded = Call::open(&cluster, 2, Message::Join(join("stranded", 3_000))).await.unwrap();
    stranded.assigned().await;
    cluster.kill(2).await;

    let mut next = Call::join(&cluster, join("next", 600_000)).await;
    next.assigned().await;
    client.delete_group("s", "g").await.unwrap();
    assert_refused(next.until(|_| None::<()>).await, ErrorKind::NotFound, &["has no group g"]);
}

#[tokio::test]
async fn only_an_admin_may_touch_a_pipelines_group() {
    let cluster = Secured::started(1).await;
    let (admin, reader) = (cluster.admin(0).await, cluster.client_with(0, &cluster.new_key("read:s").await).await);
    create(&admin, "s", 1).await;
    admin.create_group("s", "@managed", Start::Oldest).await.unwrap();
    let joining = reader.join("s", "@managed", &Default::default()).next().await;
    assert_refused(joining, ErrorKind::PermissionDenied, &["pipeline"]);
    let owner = cluster.client_with(0, &cluster.new_key("admin:s").await).await;
    assert_refused(
        owner.join("s", "@managed", &Default::default()).next().await,
        ErrorKind::PermissionDenied,
        &["admin:*"],
    );
    assert_refused(reader.reset_group("s", "@managed", Start::Latest).await, ErrorKind::PermissionDenied, &[]);
    assert_refused(reader.delete_group("s", "@managed").await, ErrorKind::PermissionDenied, &[]);
    assert_eq!(reader.describe_group("s", "@managed").await.unwrap().shards.len(), 1);
}
