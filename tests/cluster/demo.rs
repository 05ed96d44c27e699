//! `tristream demo`.

use std::net::TcpStream;
use std::path::Path;

use rustix::process::Signal;

use crate::harness::*;

/// Starts it with its temporary files in `folder`, and returns once it writes, with its zones' addresses.
async fn demo(folder: &Path) -> (Running, Vec<String>) {
    let mut command = tristream("demo");
    // Each of these would stop the demo or its zones, if they heeded it.
    command.envs([
        ("TRISTREAM_ENDPOINT", "ftp://unused"),
        ("TRISTREAM_ADMIN_KEY", "id:secret"),
        ("TRISTREAM_SECRETS_DIR", "missing"),
        ("TRISTREAM_SHARD_LIMIT", "1"),
        ("AWS_ENDPOINT_URL_S3", "no url"),
    ]);
    let mut demo = Running::start(command.env("TMPDIR", folder).current_dir(folder));
    let said = demo.output_until("Writing").await;
    let addresses = said.split_whitespace().filter_map(|word| word.strip_prefix("http://"));
    let addresses: Vec<_> = addresses.map(|address| address.trim_end_matches([',', '.']).to_owned()).collect();
    assert_eq!(addresses.len(), 3, "{said}");
    (demo, addresses)
}

fn assert_nothing_is_left(folder: &Path, addresses: &[String]) {
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 0);
    assert!(addresses.iter().all(|address| TcpStream::connect(address).is_err()));
}

#[tokio::test]
async fn the_demo_kills_a_zone_reads_everything_back_and_leaves_nothing() {
    let (_turn, folder) = (Ports::claim().await, tempfile::tempdir().unwrap());
    let (demo, addresses) = demo(folder.path()).await;
    let finished = demo.ended().await;
    assert_eq!(finished.stderr, "");
    let said = finished.text();
    assert_mentions(&said, &["Killed zone a", "SIGKILL", "Nothing was lost"]);
    let is_clean = |line: &&str| line.split_whitespace().rev().take(5).eq(["0", "0", "0", "0", "100,000"]);
    assert_eq!(said.lines().filter(is_clean).count(), 2, "{said}");
    assert_nothing_is_left(folder.path(), &addresses);
}

#[tokio::test]
async fn an_interrupted_demo_leaves_nothing() {
    let (_turn, folder) = (Ports::claim().await, tempfile::tempdir().unwrap());
    let (demo, addresses) = demo(folder.path()).await;
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    send_signal(demo.id(), Signal::INT);
    demo.ended().await.assert_failed(130, &["interrupted"]);
    assert_nothing_is_left(folder.path(), &addresses);
}
