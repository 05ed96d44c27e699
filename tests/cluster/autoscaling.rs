//! On-demand streams follow their load.

use tristream_client::Client;
use tristream_client::v1::CreateStreamRequest;
use tristream_model::hash::hash_key;

use crate::harness::*;

/// A shard is hot at 50 KiB a second, splits after 300 ms, and merges after 4.5 s of cold.
const EAGER: &str = "--scale-hot-mib 0.05 --scale-patience 300ms";

async fn open_shards(client: &Client, stream: &str) -> u32 {
    client.describe_stream(stream).await.unwrap().open_shards
}

/// Two keys whose hashes both lie in the lowest eighth of the space.
fn low_key(number: usize) -> String {
    let mut low = (0..).map(|key: u32| key.to_string()).filter(|key| hash_key(key.as_bytes()) < u128::MAX / 8);
    low.nth(number % 2).unwrap()
}

#[tokio::test]
async fn a_hot_shard_splits_where_its_traffic_divides_and_merges_back_when_cold() {
    let cluster = Cluster::with_flags(3, EAGER).await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let traffic = Traffic::shaped(&client, "s", 1000, low_key).await;
    eventually("the hot shard has split", async || open_shards(&client, "s").await == 3).await;
    let border: u128 = client.list_shards("s").await.unwrap()[3].first_hash_key.parse().unwrap();
    let [one, other] = [0, 1].map(|number| hash_key(low_key(number).as_bytes()));
    assert!(one.min(other) < border && border <= one.max(other));
    traffic.flows().await;
    let ledger = traffic.finish().await;

    // Another stream's own round of splitting and merging shows that enough time has passed for more.
    eventually("the cold shards have merged", async || open_shards(&client, "s").await == 2).await;
    create(&client, "witness", 1).await;
    let traffic = Traffic::shaped(&client, "witness", 1000, low_key).await;
    eventually("the witness has split", async || open_shards(&client, "witness").await == 2).await;
    traffic.finish().await;
    eventually("the witness has merged", async || open_shards(&client, "witness").await == 1).await;
    assert_eq!(client.list_shards("s").await.unwrap().len(), 5, "one split and one merge");
    ledger.check(&read_all(&client, "s").await);
}

#[tokio::test]
async fn one_hot_key_is_named_and_splits_nothing_and_nor_does_a_provisioned_stream() {
    let cluster = Cluster::with_flags(1, EAGER).await;
    let client = cluster.client().await;
    create(&client, "skewed", 1).await;
    let fixed =
        CreateStreamRequest { name: "fixed".into(), shards: Some(1), limit_scale: Some(100.0), ..Default::default() };
    client.create_stream(fixed).await.unwrap();
    let mostly_one = |number: usize| if number.is_multiple_of(20) { number.to_string() } else { "tenant-7".into() };
    let skewed = Traffic::shaped(&client, "skewed", 4000, mostly_one).await;
    let even = Traffic::shaped(&client, "fixed", 1000, |number| number.to_string()).await;

    create(&client, "witness", 1).await;
    let witness = Traffic::shaped(&client, "witness", 1000, |number| (number % 4).to_string()).await;
    eventually("a later stream has split twice over", async || open_shards(&client, "witness").await >= 3).await;
    witness.finish().await;
    assert_eq!((open_shards(&client, "skewed").await, open_shards(&client, "fixed").await), (1, 1));

    let hottest = &cluster.run("stream describe skewed --json").await.json()["hot_keys"][0];
    assert!(hottest["partition_key"] == "tenant-7" && hottest["share"].as_f64() > Some(0.7), "{hottest}");
    assert_mentions(&cluster.run("stream describe skewed").await.text(), &["HOTTEST KEYS", "tenant-7"]);
    skewed.finish().await;

    cluster.run("stream update fixed --mode on-demand").await.assert_succeeded();
    eventually("it splits once it is on demand", async || open_shards(&client, "fixed").await > 1).await;
    even.finish().await.check(&read_all(&client, "fixed").await);
}
