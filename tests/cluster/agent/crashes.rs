//! The agent is killed, throttled and cut off, and each line is stored once and in order.

use std::time::Duration;

use tristream_client::v1::CreateStreamRequest;
use tristream_client::{ShardId, Start, record};
use tristream_model::dedup::MAX_PRODUCERS;

use super::*;

#[tokio::test]
async fn lines_written_while_the_agent_was_stopped_all_arrive() {
    let host = Host::new().await;
    host.append("app.log", text(1..=2));
    let agent = host.start("logs/app.log");
    host.stored_at_least(2).await;
    stop(agent).await;
    host.append("app.log", text(3..=5));
    host.ship("logs/app.log").await.assert_succeeded();
    assert_eq!(host.stored().await, lines(1..=5));
}

#[tokio::test]
async fn a_throttled_shard_gets_each_line_once_also_through_a_kill() {
    let host = Host::new().await;
    host.client.delete_stream("s").await.unwrap();
    let limited =
        CreateStreamRequest { name: "s".into(), shards: Some(1), limit_scale: Some(2.1), ..Default::default() };
    host.client.create_stream(limited).await.unwrap();
    host.append("app.log", text(1..=10_000));
    let agent = host.start("logs/app.log");
    take(&mut follow(&host.client, "s", Start::Oldest).await, 2500).await;
    kill(agent).await;
    host.ship("logs/app.log").await.assert_succeeded();
    assert_same(&host.stored().await, &lines(1..=10_000));
}

#[tokio::test]
async fn kills_and_rotations_at_random_moments_lose_nothing_and_repeat_nothing() {
    let host = Host::new().await;
    let mut random = fastrand::Rng::with_seed(27);
    let (mut written, mut rotations) = ([0; 2], 0);
    for life in 0..25 {
        let agent = host.start("logs/0.log logs/1.log*");
        if life == 0 {
            ["0.log", "1.log"].iter().for_each(|name| host.append(name, ""));
            eventually("it has begun", async || host.cluster.folder().join("state/state").exists()).await;
        }
        for _ in 0..random.usize(1..8) {
            let log = random.usize(..2);
            let (name, count) = (format!("{log}.log"), random.usize(1..3000));
            let new = text(written[log] + 1..=written[log] + count);
            written[log] += count;
            let (first, second) = new.split_at(random.usize(..new.len()));
            host.append(&name, first);
            tokio::time::sleep(Duration::from_millis(random.u64(..60))).await;
            host.append(&name, second);
            // Numbers that fall, as those of older files are higher.
            rotations += 1;
            let rotated = format!("{name}.{}", 1000 - rotations);
            match random.u8(..6) {
                0 => host.rename(&name, &rotated),
                1 => host.copy_and_truncate(&name, &rotated),
                _ => {}
            }
            host.append(&name, "");
        }
        kill(agent).await;
    }
    host.ship("logs/0.log logs/1.log*").await.assert_succeeded();
    let records = read_all(&host.client, "s").await;
    for (log, count) in written.into_iter().enumerate() {
        let of_log = records.iter().filter(|record| record.partition_key.ends_with(format!("/{log}.log").as_bytes()));
        let stored: Vec<_> = of_log.map(|record| String::from_utf8_lossy(&record.data).into_owned()).collect();
        assert_same(&stored, &lines(1..=count));
    }
    assert_eq!((records.len(), &host.status().await["lost_bytes"]), (written.iter().sum(), &0.into()));
}

#[tokio::test]
async fn an_outage_longer_than_the_patience_is_waited_out_while_files_rotate_away() {
    let mut host = Host::on(Cluster::three_zones().await).await;
    host.append("app.log", text(1..=20_000));
    let mut agent = host.start("logs/app.log --patience 200ms");
    take(&mut follow(&host.client, "s", Start::Oldest).await, 1).await;
    host.cluster.kill_all().await;
    host.append("app.log", text(20_001..=20_010));
    agent.errors_until("keeps trying").await;
    host.rename("app.log", "app.log.1");
    host.append("app.log", text(20_011..=20_020));
    agent.errors_until("following").await;
    fs::remove_file(host.path("app.log.1")).unwrap();
    host.cluster.start_all().await;
    host.stored_at_least(20_020).await;
    stop(agent).await;
    assert_same(&host.stored().await, &lines(1..=20_020));
}

#[tokio::test]
async fn an_agent_that_starts_before_its_cluster_waits_for_it_unless_it_runs_once() {
    let mut host = Host::new().await;
    host.cluster.kill(0).await;
    host.append("app.log", text(1..=3));
    host.ship("logs/app.log").await.assert_failed(3, &["no Tristream server answers"]);
    let mut agent = host.start("logs/app.log");
    agent.errors_until("keeps trying").await;
    host.cluster.start(0).await;
    assert_eq!(host.stored_at_least(3).await, lines(1..=3));
    stop(agent).await;
}

/// Kills an agent once the stream holds `stored` records, of which it has heard only of the first.
async fn kill_unanswered(host: &Host, unanswered: &str, stored: usize) {
    let proxy = Proxy::to(host.cluster.endpoint(0).rsplit('/').next().unwrap().parse().unwrap()).await;
    host.append("app.log", "same\n");
    let agent = Running::start(host.command("logs/app.log").env("TRISTREAM_ENDPOINT", &proxy.address));
    host.stored_at_least(1).await;
    eventually("it is acknowledged", async || host.status().await["files"][0]["acknowledged"] == 5).await;
    // Frozen meanwhile, so that all the lines are cut at once.
    send_signal(agent.id(), Signal::STOP);
    proxy.lose_replies_from("line", 0);
    host.append("app.log", unanswered);
    send_signal(agent.id(), Signal::CONT);
    host.stored_at_least(stored).await;
    kill(agent).await;
    assert_eq!(host.status().await["files"][0]["acknowledged"], 5);
}

#[tokio::test]
async fn batches_that_were_stored_but_not_acknowledged_are_not_stored_again_whatever_has_changed() {
    let host = Host::new().await;
    kill_unanswered(&host, &text(1..=1200), 1201).await;
    host.append("app.log", text(1201..=1300));
    host.copy_and_truncate("app.log", "app.log.1");
    host.client.set_shard_count("s", 3).await.unwrap();
    host.ship("logs/app.log --record-start ^never --record-wait 0s").await.assert_succeeded();
    let joined = text(1201..=1300).trim_end().to_owned();
    assert_same(&host.stored().await, &[vec!["same".to_owned()], lines(1..=1200), vec![joined]].concat());
}

#[tokio::test]
async fn lines_that_vanish_while_they_are_unanswered_are_reported_and_the_rest_goes_on() {
    let host = Host::new().await;
    kill_unanswered(&host, &text(1..=2), 3).await;
    fs::write(host.path("app.log"), text(3..=3)).unwrap();
    assert_mentions(&host.ship("logs/app.log").await.stderr, &["14 bytes at offset 5", "vanished"]);
    assert_eq!(host.stored().await[1..], lines(1..=3));
    assert_eq!(host.status().await["lost_bytes"], 14);
}

/// Has as many other producers write as push the agent's out of the shard's memory.
async fn crowd_out(client: &Client) {
    use futures::StreamExt;
    let put_as_another = async |_| {
        let producer = client.new_producer().await.unwrap();
        all_stored(client.put_stamped("s", vec![record("crowd", "crowd")], stamp(&producer, 1)).await);
    };
    futures::stream::iter(0..=MAX_PRODUCERS).for_each_concurrent(64, put_as_another).await;
}

#[tokio::test]
async fn when_the_shard_has_forgotten_the_agent_the_stream_itself_says_what_was_stored() {
    let mut host = Host::new().await;
    host.client.delete_stream("s").await.unwrap();
    let limited =
        CreateStreamRequest { name: "s".into(), shards: Some(1), limit_scale: Some(0.01), ..Default::default() };
    host.client.create_stream(limited).await.unwrap();
    // The throttle lets only the first few through. They have the same data as an earlier record.
    let unanswered = format!("same\nsame\n{}", text(1..=3000));
    kill_unanswered(&host, &unanswered, 5).await;
    // The gateway must not go on with what it holds.
    host.cluster.kill(0).await;
    host.cluster.start(0).await;
    host.cluster.run("stream update s --mode on-demand").await.assert_succeeded();
    assert!(host.stored().await.len() < 3000);
    crowd_out(&host.client).await;
    host.client.split_shard("s", ShardId(0), None).await.unwrap();

    let shipped = host.ship("logs/app.log").await;
    assert_mentions(&shipped.stderr, &["no longer remember", "are in the stream"]);
    shipped.assert_succeeded();
    let mut stored = host.stored().await;
    stored.retain(|line| line != "crowd");
    assert_same(&stored, &[vec!["same".to_owned(); 3], lines(1..=3000)].concat());
    assert_eq!(host.status().await["perhaps_repeated_records"], 0);
}

#[tokio::test]
async fn a_forgotten_agent_whose_records_may_have_expired_sends_them_again_and_says_so() {
    let host = Host::new().await;
    host.client.set_shard_count("s", 1).await.unwrap();
    kill_unanswered(&host, &text(1..=2), 3).await;
    crowd_out(&host.client).await;
    set_retention(&host.client, "s", 1).await;
    eventually("they have expired", async || host.stored().await.is_empty()).await;
    assert_mentions(&host.ship("logs/app.log").await.stderr, &["2 records are sent again", "expired"]);
    let status = host.status().await;
    assert_eq!([&status["perhaps_repeated_records"], &status["files"][0]["records"]], [2, 3]);
}

#[tokio::test]
async fn kills_in_the_middle_of_a_backlog_lose_nothing_and_repeat_nothing() {
    const LINES: usize = 150_000;
    let host = Host::new().await;
    let mut random = fastrand::Rng::with_seed(13);
    let mut subscription = follow(&host.client, "s", Start::Oldest).await;
    let (mut written, mut seen) = (0, 0);
    while written < LINES {
        let count = random.usize(10_000..20_000);
        host.append("app.log", text(written + 1..=written + count));
        let agent = host.start("logs/app.log");
        seen += take(&mut subscription, (written + random.usize(1..count / 2)).saturating_sub(seen)).await.len();
        kill(agent).await;
        written += count;
    }
    host.ship("logs/app.log").await.assert_succeeded();
    assert_same(&host.stored().await, &lines(1..=written));
}
