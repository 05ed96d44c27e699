//! `put` and `get` in a shell's pipes.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::AsyncWriteExt;

use crate::harness::*;

async fn with_stream() -> Cluster {
    let cluster = Cluster::one_node().await;
    cluster.run("stream create s").await.assert_succeeded();
    cluster
}

#[tokio::test]
async fn every_byte_is_kept_and_runs_read_back_in_order() {
    let cluster = with_stream().await;
    let odd = b"\xef\xbb\xbfwith a mark\r\n\n\n\0\xff\xfe\n \t\nno newline at the end";
    std::fs::write(cluster.folder().join("odd.txt"), odd).unwrap();
    let put = cluster.run("put s odd.txt").await;
    assert_eq!((put.code, put.stdout.len(), put.stderr.as_str()), (Some(0), 0, ""), "quiet off a terminal");
    let mut expected = [&odd[..], b"\n"].concat();
    for input in ["", "1\n", "\n", "2\n", "3\n", "4\n"] {
        cluster.pipe(input.as_bytes(), "put s -").await.assert_succeeded();
        expected.extend(input.as_bytes());
    }
    assert_eq!(cluster.run("get s").await.bytes(), expected);

    let records = cluster.run("get s --json").await.json_lines();
    assert_eq!((&records[0]["data"], &records[1]["data"]), (&"\u{feff}with a mark\r".into(), &"".into()));
    assert_eq!((records[3].get("data"), &records[3]["data_base64"]), (None, &"AP/+".into()));
    let after = records[8]["sequence_number"].as_str().unwrap();
    assert_eq!(cluster.run(&format!("get s --after {after}")).await.text(), "3\n4\n");
    cluster.run("put s missing.txt").await.assert_failed(1, &["missing.txt", "No such file"]);
}

#[tokio::test]
async fn keys_are_fixed_taken_from_json_or_spread() {
    let cluster = with_stream().await;
    cluster.pipe(b"x\n", "put s --key web-1").await.assert_succeeded();
    let json = "\u{feff}{\"user\":{\"id\":\"zoë\"}}\r\n{\"user\":{\"id\":7}}\r\n";
    cluster.pipe(json.as_bytes(), "put s --key-field user.id").await.assert_succeeded();
    let field = async |name: &str| -> HashSet<String> {
        let records = cluster.run("get s --json").await.json_lines();
        records.iter().map(|record| record[name].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(field("partition_key").await, ["web-1", "zoë", "7"].map(String::from).into());

    cluster.pipe("x\n".repeat(300).as_bytes(), "put s --spread").await.assert_succeeded();
    assert_eq!((field("partition_key").await.len(), field("shard_id").await.len()), (303, 4));
}

#[tokio::test]
async fn a_bad_line_is_named_and_everything_before_it_is_stored() {
    let cluster = with_stream().await;
    let good = "{\"id\":1}\n".repeat(1200);
    let mut expected = String::new();
    for (bad, words) in [
        (format!("{{\"id\":1,\"text\":\"{}\"}}", "x".repeat(MIB)), &["1048576"][..]),
        (format!("{{\"id\":\"{}\"}}", "k".repeat(257)), &["257", "256"]),
        ("{\"id\":\"\"}".into(), &["empty"]),
        ("{\"name\":1}".into(), &["no field \"id\""]),
        ("id=1".into(), &["JSON"]),
    ] {
        let put = cluster.pipe(format!("{good}{bad}\n{good}").as_bytes(), "put s --key-field id").await;
        assert_mentions(&put.stderr, &["line 1201", "stored 1,200 records"]);
        assert_eq!(put.stderr.lines().count(), 1);
        put.assert_failed(1, words);
        expected += &good;
        assert!(cluster.run("get s").await.text() == expected);
    }
}

#[tokio::test]
async fn an_endless_line_is_refused_without_being_read_to_its_end() {
    let cluster = with_stream().await;
    let mut put = Running::start(&mut cluster.command("put s"));
    put.feed(b"first\n").await;
    let (stdin, chunk) = (put.child.stdin.as_mut().unwrap(), vec![b'x'; MIB]);
    let mut fed_mib = 0;
    while stdin.write_all(&chunk).await.is_ok() {
        fed_mib += 1;
        assert!(fed_mib < 8, "it keeps reading");
    }
    put.ended().await.assert_failed(1, &["line 2", "1048576", "stored 1 record,"]);
    assert_eq!(cluster.run("get s").await.text(), "first\n");
}

#[tokio::test]
async fn slow_lines_flow_through_put_and_get_at_once() {
    let cluster = with_stream().await;
    let mut put = Running::start(&mut cluster.command("put s"));
    let mut get = Running::start(&mut cluster.command("get s --follow"));
    for (input, line) in [("one\ntw", "one\n"), ("o\n", "two\n"), ("three\n", "three\n")] {
        put.feed(input.as_bytes()).await;
        assert_eq!(get.output_until("\n").await, line);
    }
    send_signal(put.id(), Signal::INT);
    put.ended().await.assert_failed(130, &["stored", "interrupted"]);

    // No record comes that would show it the closed pipe.
    get.close_output();
    let get = get.ended().await;
    assert_eq!((get.code, get.stderr.as_str()), (Some(0), ""));
}

#[tokio::test]
async fn get_ends_quietly_when_its_reader_leaves_early() {
    let cluster = with_stream().await;
    cluster.pipe(format!("{}\n", "x".repeat(999)).repeat(5000).as_bytes(), "put s").await.assert_succeeded();
    let mut get = Running::start(&mut cluster.command("get s"));
    get.output_until("\n").await;
    get.close_output();
    let get = get.ended().await;
    assert_eq!((get.code, get.stderr.as_str()), (Some(0), ""));
}

#[tokio::test]
async fn get_begins_at_the_tip_a_time_or_a_duration_ago() {
    let cluster = with_stream().await;
    cluster.pipe(b"early\n", "put s").await.assert_succeeded();
    tokio::time::sleep(Duration::from_millis(20)).await;
    cluster.pipe(b"late\n", "put s").await.assert_succeeded();
    let late_ms = cluster.run("get s --json").await.json_lines()[1]["arrival_ms"].as_i64().unwrap();
    let late = jiff::Timestamp::from_millisecond(late_ms).unwrap().display_with_offset(jiff::tz::offset(2)).to_string();
    for (from, expected) in [("start", "early\nlate\n"), ("1h", "early\nlate\n"), (&late, "late\n"), ("latest", "")] {
        assert_eq!(cluster.run(&format!("get s --from {from}")).await.text(), expected, "{from}");
    }
    cluster.run("get s --from 2999-01-01T00:00:00Z").await.assert_failed(1, &["future"]);
}
