//! What scripts rely on, in each family of commands: the exit code, and `--json`.

use crate::harness::*;

/// A line of each client command that succeeds, and one that is refused. They run beside stream `s` and file `in.log`.
const CLIENT_LINES: [(&str, &str); 11] = [
    ("stream list", "stream describe missing"),
    ("put s in.log", "put s missing.log"),
    ("get s", "get missing"),
    ("group list", "group describe s missing"),
    ("delivery list", "delivery describe missing"),
    ("trigger list", "trigger delete missing"),
    ("agent s in.log --once --state-dir state", "agent missing in.log --once --state-dir other"),
    ("cluster status", "cluster drain missing"),
    ("usage", "usage --prices missing.toml"),
    ("key list", "key revoke missing"),
    ("bench put --duration 80s --warm-up 0s --total 64KiB --batch 1", "bench --stream s"),
];

#[tokio::test]
async fn every_client_command_tells_success_refusal_bad_usage_and_an_absent_cluster_apart() {
    let (cluster, folder) = (Cluster::one_node().await, tempfile::tempdir().unwrap());
    create(&cluster.client().await, "s", 1).await;
    std::fs::write(folder.path().join("in.log"), "line\n").unwrap();
    let (present, absent) = (cluster.endpoint(0), format!("http://{}", cluster.ports.client(1)));
    for (good, refused) in CLIENT_LINES {
        let mistyped = format!("{good} --no-such-flag");
        for (line, endpoint, code) in
            [(good, &absent, 3), (good, &present, 0), (refused, &present, 1), (&mistyped, &present, 2)]
        {
            let finished = run(tristream(line).env("TRISTREAM_ENDPOINT", endpoint).current_dir(&folder), b"").await;
            assert_eq!(finished.code, Some(code), "{line}: {}", finished.stderr);
            if code != 0 {
                assert!(finished.stdout.is_empty() && finished.stderr.contains("error: "), "{line}");
            }
        }
    }
}

#[tokio::test]
async fn the_other_commands_keep_to_the_same_codes() {
    let (ports, folder) = (Ports::claim().await, tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("file"), "").unwrap();
    let (listen, join) = (ports.client(0), ports.peer(0));
    for (line, code) in [
        ("init secrets", 0),
        ("init secrets", 1),
        ("init", 2),
        ("completions bash", 0),
        ("completions csh", 2),
        (&format!("serve --data-dir file --listen {listen}"), 1),
        ("serve", 2),
        (&format!("gateway --listen {listen} --join {join},{join}"), 1),
        ("gateway", 2),
        (&format!("up --data-dir file --listen {listen}"), 1),
        ("up --listen nowhere", 2),
        ("demo --no-such-flag", 2),
        (&format!("cluster ready {listen}"), 3),
    ] {
        let finished = run(tristream(line).current_dir(&folder), b"").await;
        assert_eq!(finished.code, Some(code), "{line}: {}", finished.stderr);
    }
}

#[tokio::test]
async fn every_table_is_also_json() {
    let (cluster, folder) = (Cluster::one_node().await, tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("in.log"), "line\n").unwrap();
    let output = async |line: &str| {
        run(tristream(line).env("TRISTREAM_ENDPOINT", cluster.endpoint(0)).current_dir(&folder), b"").await
    };
    for line in [
        "stream create s",
        "agent s in.log --once --state-dir state",
        "get s --group g",
        "delivery create d --stream s --folder out",
    ] {
        output(line).await.assert_succeeded();
    }
    for line in [
        "stream list",
        "stream describe s",
        "stream shards s",
        "group list",
        "group describe s g",
        "delivery list",
        "delivery describe d",
        "trigger list",
        "agent --status --state-dir state",
        "cluster status",
        "key list",
        "usage",
    ] {
        assert!(serde_json::from_str::<serde_json::Value>(&output(line).await.text()).is_err(), "{line}");
        let json = output(&format!("{line} --json")).await.json();
        assert!(json.is_array() || json.is_object(), "{line}");
    }
}
