//! `tristream get --group` and `tristream group`.

use rustix::process::Signal;
use serde_json::json;
use tristream_client::Start;
use tristream_client::record;
use tristream_model::aggregate::{Inner, pack};

use super::{await_no_lag, await_spread, shards};
use crate::harness::*;

#[tokio::test]
async fn get_goes_on_where_its_group_left_off_and_from_counts_only_for_a_new_group() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let first = put_one(&client, "s", "k", "1").await;
    assert_eq!(cluster.run("get s --group g").await.text(), "1\n");
    assert_eq!(cluster.run("get s --group late --from latest").await.text(), "");
    put_one(&client, "s", "k", "2").await;
    assert_eq!(cluster.run("get s --group late --from latest").await.text(), "2\n");

    let described = cluster.run("group describe s g --json").await.json();
    assert!(described["shards"][0]["lag_ms"].as_u64() > Some(0), "{described}");
    assert_eq!(cluster.run("get s --group g --from start").await.text(), "2\n");
    assert_mentions(&cluster.run("group describe s g").await.text(), &["LAG", "shardId-000000000000  -      0s"]);

    for (reset, expected) in [("--to start", "1\n2\n"), (&format!("--after {first}"), "2\n"), ("--to 1h", "1\n2\n")] {
        cluster.run(&format!("group reset s g {reset}")).await.assert_succeeded();
        assert_eq!(cluster.run("get s --group g").await.text(), expected, "{reset}");
    }
    cluster.run("group delete s late").await.assert_succeeded();
    let listed = cluster.run("group list --json").await.json();
    assert_eq!((&listed[0]["name"], &listed[0]["stream"], &listed[1]), (&json!("g"), &json!("s"), &json!(null)));
    cluster.run("group describe s late").await.assert_failed(1, &["stream s has no group late"]);
    cluster.run("group reset s late --to start").await.assert_failed(1, &["stream s has no group late"]);
    cluster.run("get s --group g --shard 0").await.assert_failed(2, &["--shard"]);
}

#[tokio::test]
async fn get_checkpoints_nothing_that_it_could_not_write_out() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    put_one(&client, "s", "k", "kept").await;
    let full = std::fs::File::create("/dev/full").unwrap();
    run(cluster.command("get s --group g").stdout(full), b"").await.assert_failed(1, &["cannot write"]);
    assert_eq!(shards(&client).await[0].checkpoint, "");

    // Its pipe is full, and nobody reads it.
    put_mib(&client, "s", 8).await;
    let mut blocked = Running::start(&mut cluster.command("get s --group g --follow"));
    blocked.output_until("kept").await;
    tokio::time::sleep(std::time::Duration::from_millis(1_500)).await;
    blocked.child.kill().await.unwrap();
    assert_eq!(cluster.run("get s --group g --json").await.json_lines().len(), 33);
}

#[tokio::test]
async fn the_shards_of_a_killed_a_frozen_and_an_interrupted_member_pass_to_the_others() {
    let cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 6).await;
    let member =
        |lease: &str| Running::start(&mut cluster.command(&format!("get s --group g --follow --lease {lease}")));
    let (mut killed, frozen, mut last) = (member("10m"), member("4s"), member("10m"));
    await_spread(&client, &[2, 2, 2]).await;
    killed.child.kill().await.unwrap();
    await_spread(&client, &[3, 3]).await;
    send_signal(frozen.id(), Signal::STOP);
    await_spread(&client, &[6]).await;
    put(&client, "s", numbered(0..100)).await;
    await_no_lag(&client).await;

    send_signal(frozen.id(), Signal::CONT);
    await_spread(&client, &[3, 3]).await;
    send_signal(frozen.id(), Signal::INT);
    let thawed = frozen.ended().await;
    assert_eq!((thawed.code, thawed.stdout), (Some(130), Vec::new()));
    await_spread(&client, &[6]).await;
    put_one(&client, "s", "k", "the end").await;
    assert_eq!(last.output_until("the end").await.lines().count(), 101);
    send_signal(last.id(), Signal::TERM);
    last.ended().await.assert_failed(130, &[]);
    assert_eq!(cluster.run("get s --group g").await.text(), "");
}

#[tokio::test]
async fn get_unpacks_aggregates_and_passes_a_damaged_one_through_whole() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let inner = |text: &'static str| Inner { key: text.into(), explicit_hash_key: None, data: text.into() };
    let (whole, mut damaged) = (pack(["x", "y"].map(inner)), pack([inner("z")]));
    *damaged.last_mut().unwrap() ^= 1;
    put(&client, "s", vec![record("a", whole), record("a", damaged.clone())]).await;
    for line in ["get s", "get s --group g"] {
        assert_eq!(cluster.run(line).await.bytes(), [b"x\ny\n", &damaged[..], b"\n"].concat(), "{line}");
    }
    let records = cluster.run("get s --json").await.json_lines();
    let seen: Vec<_> = records.iter().map(|it| json!([it["partition_key"], it["sub_sequence_number"]])).collect();
    assert_eq!(seen, [json!(["x", 0]), json!(["y", 1]), json!(["a", null])]);
}

#[tokio::test]
async fn a_group_with_no_checkpoint_is_told_of_what_expired_since_it_began_and_of_nothing_older() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    client.create_group("s", "early", Start::Oldest).await.unwrap();
    client.create_group("s", "away", Start::Oldest).await.unwrap();
    set_retention(&client, "s", 1).await;
    put_one(&client, "s", "k", "missed").await;
    eventually("the record has expired", async || read_all(&client, "s").await.is_empty()).await;
    assert_mentions(&cluster.run("get s --group early").await.stderr, &["expired"]);
    assert_eq!(cluster.run("get s --group early").await.stderr, "");
    assert_eq!(cluster.run("get s --group late").await.stderr, "");

    crate::retention::let_retention_run(&client).await;
    assert_mentions(&cluster.run("get s --group away").await.stderr, &["expired"]);
    assert_eq!(cluster.run("get s --group late").await.stderr, "");
}

#[tokio::test]
async fn a_group_that_began_at_a_time_and_is_rewound_gets_all_that_the_children_hold() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let first = put_one(&client, "s", "k", "1").await;
    client.split_shard("s", first.shard, None).await.unwrap();
    put_one(&client, "s", "k", "2").await;
    let after_all = Start::Time(read_all(&client, "s").await[1].arrival_ms + 1);
    client.create_group("s", "g", after_all).await.unwrap();
    assert_eq!(cluster.run("get s --group g").await.text(), "");
    client.reset_group("s", "g", Start::At(first)).await.unwrap();
    assert_eq!(cluster.run("get s --group g").await.text(), "1\n2\n");
}

#[tokio::test]
async fn get_says_when_another_member_holds_what_it_did_not_read() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    put_one(&client, "s", "k", "1").await;
    let mut other = client.join("s", "g", &tristream_client::GroupOptions::default());
    let _lease = other.next().await.unwrap();
    let run = cluster.run("get s --group g").await;
    assert_mentions(&run.stderr, &["other members of group g hold 1"]);
    assert_eq!(run.text(), "");
}
