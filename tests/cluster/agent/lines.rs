//! Which files are followed, and how their lines become records.

use serde_json::json;

use super::*;

#[tokio::test]
async fn several_files_and_later_ones_are_followed_each_in_order_under_its_own_key() {
    let host = Host::new().await;
    host.append("a.log", text(1..=2000));
    host.append("other.txt", "not matched\n");
    host.append(".hidden.log", "not matched\n");
    let agent = host.start("logs/**/*.log logs/a.log");
    host.stored_at_least(2000).await;
    fs::create_dir(host.path("later")).unwrap();
    for round in 0..10 {
        host.append("a.log", text(2001 + 100 * round..=2100 + 100 * round));
        host.append("later/b.log", text(1 + 100 * round..=100 + 100 * round));
    }
    host.stored_at_least(4000).await;
    stop(agent).await;

    let records = read_all(&host.client, "s").await;
    assert_eq!(records.len(), 4000);
    for (name, count) in [("/logs/a.log", 3000), ("/logs/later/b.log", 1000)] {
        let of_file: Vec<_> =
            records.iter().filter(|it| it.partition_key.ends_with(name.as_bytes())).cloned().collect();
        assert_eq!(texts(&of_file), lines(1..=count));
    }
}

#[tokio::test]
async fn more_files_than_fit_in_one_round_of_batches_are_all_shipped() {
    let host = Host::new().await;
    (1..=600).for_each(|number| host.append(&format!("worker-{number}.log"), text(number..=number)));
    host.ship("logs/*.log").await.assert_succeeded();
    let (mut stored, mut written) = (host.stored().await, lines(1..=600));
    stored.sort();
    written.sort();
    assert_same(&stored, &written);
}

#[tokio::test]
async fn a_line_is_kept_as_it_is_and_a_half_written_one_waits_for_its_end() {
    let host = Host::new().await;
    host.append("app.log", b"\xef\xbb\xbfone\r\n\n \xff\0\t\nhal");
    assert_mentions(&host.ship("logs/app.log --key k").await.stderr, &["last 3 bytes", "held back"]);
    let file = &host.status().await["files"][0];
    assert_eq!([&file["progress"], &file["acknowledged"], &file["size"]], [&json!("behind"), &json!(14), &json!(17)]);

    host.append("app.log", "f\n");
    host.ship("logs/app.log --key k").await.assert_succeeded();
    let records = read_all(&host.client, "s").await;
    let data: Vec<&[u8]> = records.iter().map(|record| &record.data[..]).collect();
    assert_eq!(data, [&b"\xef\xbb\xbfone\r"[..], b"", b" \xff\0\t", b"half"]);
    assert!(records.iter().all(|record| record.partition_key == "k"));
}

#[tokio::test]
async fn from_end_passes_over_only_the_whole_lines_that_were_there_at_the_very_first_start() {
    let host = Host::new().await;
    host.append("a.log", "old\nhal");
    host.ship("logs/*.log --from end --key k").await.assert_succeeded();
    host.append("a.log", "f\n");
    host.append("b.log", "new file\n");
    host.ship("logs/*.log --from end --key k").await.assert_succeeded();
    assert_eq!(host.stored().await, ["half", "new file"]);
}

#[tokio::test]
async fn a_stack_trace_is_one_record_even_if_the_agent_restarts_in_the_middle_of_it() {
    let host = Host::new().await;
    host.append("app.log", "10:00 fine\n10:01 failed\n\tat a\n");
    let agent = host.start(r"logs/app.log --record-start ^\d\d: --record-wait 1h");
    assert_eq!(host.stored_at_least(1).await, ["10:00 fine"]);
    kill(agent).await;
    host.append("app.log", "\tat b\n10:02 last\n\tat c\n");
    host.ship(r"logs/app.log --record-start ^\d\d: --record-wait 300ms").await.assert_succeeded();
    assert_eq!(host.stored().await, ["10:00 fine", "10:01 failed\n\tat a\n\tat b", "10:02 last\n\tat c"]);
}

#[tokio::test]
async fn an_oversized_line_follows_the_policy_and_is_counted_and_its_neighbours_arrive() {
    let long = "0123456789".repeat(MIB / 4);
    let limit = MIB - "k".len();
    let split = vec![&long[..limit], &long[limit..2 * limit], &long[2 * limit..]];
    for (flags, kept) in
        [("", split), ("--oversized truncate --max-line-size 5", vec!["01234"]), ("--oversized skip", vec![])]
    {
        let host = Host::new().await;
        host.append("app.log", format!("first\n{long}\nlast\n"));
        let shipped = host.ship(&format!("logs/app.log --key k {flags}")).await;
        assert_mentions(&shipped.stderr, &["app.log", "lines of over"]);
        shipped.assert_succeeded();
        assert!(host.stored().await == [&["first"][..], &kept, &["last"]].concat(), "{flags}");

        let (file, size) = (&host.status().await["files"][0], long.len() + 12);
        assert_eq!([&file["acknowledged"], &file["records"], &file["oversized_lines"]], [size, kept.len() + 2, 1]);
        let shown = host.cluster.run("agent --status --state-dir state").await.text();
        assert_mentions(&shown, &["not running", "ACKNOWLEDGED", "app.log", "stored", &size.to_string()]);
    }
}

#[tokio::test]
async fn a_file_that_the_globs_leave_out_for_a_while_goes_on_where_it_was() {
    let host = Host::new().await;
    host.append("a.log", "a1\n");
    host.ship("logs/a.log --key k").await.assert_succeeded();
    host.append("a.log", "a2\n");
    host.append("b.log", "b1\n");
    host.ship("logs/b.log --key k").await.assert_succeeded();
    assert_eq!(host.stored().await, ["a1", "b1"]);
    host.ship("logs/* state/* --key k").await.assert_succeeded();
    assert_eq!(host.stored().await, ["a1", "b1", "a2"]);
    assert_eq!(host.status().await["files"].as_array().unwrap().len(), 2, "it follows none of its own files");
}
