//! The commands that manage streams.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_stream_is_created_changed_listed_and_deleted() {
    let cluster = Cluster::one_node().await;
    assert_eq!(cluster.run("stream list --json").await.json(), json!([]));
    let settings = async |line: &str| {
        let stream = cluster.run(&format!("stream {line} --json")).await.json();
        json!(["mode", "open_shards", "retention_seconds", "max_record_bytes", "limit_scale"].map(|name| &stream[name]))
    };
    assert_eq!(settings("create plain").await, json!(["on-demand", 4, 86_400, MIB, 1.0]));
    assert_eq!(settings("create wide --shards 6 --on-demand").await, json!(["on-demand", 6, 86_400, MIB, 1.0]));
    let create = "create fixed --shards 2 --retention 7d --max-record-size 2MiB --limit-scale 2.5";
    assert_eq!(settings(create).await, json!(["provisioned", 2, 604_800, 2 * MIB, 2.5]));
    let changed = json!(["on-demand", 2, 90, 2 * MIB, 2.5]);
    assert_eq!(settings("update fixed --mode on-demand --retention 90s").await, changed);
    assert_eq!(settings("describe fixed").await, changed);

    assert_eq!(cluster.run("stream delete wide").await.text(), "Deleted stream wide.\n");
    let list = cluster.run("stream list").await.text();
    let rows: Vec<_> = list.lines().map(|line| line.split_whitespace().take(5).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        ["NAME STATUS MODE SHARDS RETENTION", "fixed active on-demand 2 90s", "plain active on-demand 4 24h"]
    );
    let status = cluster.run("cluster status --json").await.json();
    assert_eq!(json!([status["streams"], status["open_shards"], status["nodes"][0]["up"]]), json!([2, 6, true]));
}

#[tokio::test]
async fn tags_are_kept_as_text_through_a_restart() {
    let mut cluster = Cluster::one_node().await;
    cluster.run("stream create s --tag team=billing --tag old=1").await.assert_succeeded();
    cluster.run("stream tag s team=zoë query=a=b empty= trick=\x1b[2J").await.assert_succeeded();
    cluster.run("stream untag s old never-set").await.assert_succeeded();
    cluster.kill_all().await;
    cluster.start_all().await;

    let tags = json!({"team": "zoë", "query": "a=b", "empty": "", "trick": "\x1b[2J"});
    assert_eq!(cluster.run("stream describe s --json").await.json()["tags"], tags);
    assert_mentions(&cluster.run("stream describe s").await.text(), &["team=zoë", r"trick=\u{1b}[2J"]);
}
