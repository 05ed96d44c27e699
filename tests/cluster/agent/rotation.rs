//! Logs are renamed, copied, truncated and deleted, and each line is stored once and in order.

use std::os::unix::fs::FileExt;

use super::*;

/// Without the rotated files, and with them.
const GLOBS: [&str; 2] = ["logs/app.log", "logs/app.log*"];

#[derive(Debug, Clone, Copy)]
enum Meanwhile {
    Runs,
    IsFrozen,
    IsDown,
}

/// Ships lines 1 to 100, lets `rotate` happen, and expects lines 1 to `last` and no more.
async fn check(last: usize, rotate: impl Fn(&Host)) {
    let host = Host::new().await;
    for glob in GLOBS {
        for meanwhile in [Meanwhile::Runs, Meanwhile::IsFrozen, Meanwhile::IsDown] {
            println!("{glob}, while the agent {meanwhile:?}");
            host.append("app.log", text(1..=100));
            let mut agent = host.start(glob);
            host.stored_at_least(100).await;
            match meanwhile {
                Meanwhile::Runs => rotate(&host),
                Meanwhile::IsFrozen => {
                    send_signal(agent.id(), Signal::STOP);
                    rotate(&host);
                    send_signal(agent.id(), Signal::CONT);
                }
                Meanwhile::IsDown => {
                    kill(agent).await;
                    rotate(&host);
                    agent = host.start(glob);
                }
            }
            host.stored_at_least(last).await;
            stop(agent).await;
            host.ship(glob).await.assert_succeeded();
            assert_same(&host.stored().await, &lines(1..=last));
            assert_eq!(host.status().await["lost_bytes"], 0);

            for folder in ["state", "logs"] {
                fs::remove_dir_all(host.cluster.folder().join(folder)).unwrap();
            }
            fs::create_dir(host.path("")).unwrap();
            host.client.delete_stream("s").await.unwrap();
            create(&host.client, "s", 2).await;
        }
    }
}

#[tokio::test]
async fn a_renamed_file_is_read_to_its_end_before_its_successor() {
    check(102, |host| {
        host.rename("app.log", "app.log.1");
        host.append("app.log.1", text(101..=101));
        host.append("app.log", text(102..=102));
    })
    .await;
}

#[tokio::test]
async fn the_tail_of_a_truncated_file_is_taken_from_its_copy_even_if_the_file_has_outgrown_it() {
    check(400, |host| {
        host.append("app.log", text(101..=101));
        host.copy_and_truncate("app.log", "app.log.1");
        host.append("app.log", text(102..=400));
    })
    .await;
}

#[tokio::test]
async fn generations_that_came_and_went_unseen_are_stored_in_their_order() {
    check(130, |host| {
        host.append("app.log", text(101..=110));
        host.rename("app.log", "app.log.3");
        host.append("app.log", text(111..=115));
        host.copy_and_truncate("app.log", "app.log.2");
        host.append("app.log", text(116..=120));
        host.rename("app.log", "app.log.1");
        host.append("app.log", text(121..=130));
    })
    .await;
}

#[tokio::test]
async fn a_copy_is_not_shipped_while_its_original_lasts_nor_lines_that_were_read_after_it_was_made() {
    for glob in GLOBS {
        let host = Host::new().await;
        host.append("app.log", text(1..=5));
        let agent = host.start(glob);
        host.stored_at_least(5).await;
        fs::copy(host.path("app.log"), host.path("app.log.1")).unwrap();
        host.append("app.log", text(6..=7));
        host.stored_at_least(7).await;
        eventually("the copy is named", async || host.status().await["copies"].to_string().contains("app.log.1")).await;
        fs::write(host.path("app.log"), text(8..=9)).unwrap();
        host.stored_at_least(9).await;
        stop(agent).await;
        host.ship(glob).await.assert_succeeded();
        assert_eq!(host.stored().await, lines(1..=9));
    }
}

#[tokio::test]
async fn old_rotated_files_are_shipped_oldest_first_but_only_if_the_globs_match_them() {
    for (glob, first) in GLOBS.into_iter().zip([3, 1]) {
        let host = Host::new().await;
        for (name, number) in [("app.log.2", 1), ("app.log.1", 2), ("app.log", 3)] {
            host.append(name, text(number..=number));
            let long_ago = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000);
            File::open(host.path(name)).unwrap().set_modified(long_ago).unwrap();
        }
        host.ship(glob).await.assert_succeeded();
        assert_eq!(host.stored().await, lines(first..=3));
    }
}

#[tokio::test]
async fn a_file_that_is_deleted_is_read_to_its_end_and_its_half_line_too() {
    let host = Host::new().await;
    host.append("app.log", "one\n");
    let agent = host.start("logs/app.log --rotated-wait 1s");
    host.stored_at_least(1).await;
    host.append("app.log", "two\nthr");
    fs::remove_file(host.path("app.log")).unwrap();
    assert_eq!(host.stored_at_least(3).await, ["one", "two", "thr"]);
    eventually("it is forgotten", async || host.status().await["files"] == serde_json::json!([])).await;
    stop(agent).await;
}

#[tokio::test]
async fn a_reused_inode_is_read_from_its_start_even_with_the_same_banner_and_size() {
    let host = Host::new().await;
    let banner = "#".repeat(300);
    fs::write(host.path("app.log"), format!("{banner}\nold\n")).unwrap();
    host.ship("logs/app.log").await.assert_succeeded();
    // Written in place, as that is the one way to be sure of the same inode.
    fs::write(host.path("app.log"), format!("{banner}\nnew\n")).unwrap();
    assert_eq!(host.status().await["files"][0]["progress"], "gone");
    assert_mentions(&host.ship("logs/app.log").await.stderr, &["truncated", "no copy"]);
    assert_eq!(host.stored().await, [&banner, "old", &banner, "new"]);
}

#[tokio::test]
async fn a_file_that_is_replaced_by_a_longer_copy_of_itself_goes_on_where_it_was() {
    let host = Host::new().await;
    host.append("app.log", text(1..=200));
    let agent = host.start("logs/*.log");
    host.stored_at_least(200).await;
    host.append("incoming", text(1..=210));
    host.rename("incoming", "app.log");
    host.stored_at_least(210).await;
    stop(agent).await;
    assert_same(&host.stored().await, &lines(1..=210));
}

#[tokio::test]
async fn the_hole_that_a_truncation_leaves_under_a_program_that_does_not_append_is_passed_over() {
    let host = Host::new().await;
    let before = text(1..=2000);
    host.append("app.log", &before);
    host.ship("logs/app.log").await.assert_succeeded();
    host.copy_and_truncate("app.log", "app.log.1");
    let program = File::options().write(true).open(host.path("app.log")).unwrap();
    program.write_all_at(text(2001..=2002).as_bytes(), before.len() as u64).unwrap();
    host.ship("logs/app.log").await.assert_succeeded();
    assert_same(&host.stored().await, &lines(1..=2002));
}
