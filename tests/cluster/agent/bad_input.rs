//! What the agent cannot use is named, and nothing is skipped in silence.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown};

use super::*;

#[tokio::test]
async fn a_state_folder_that_is_in_use_damaged_or_another_streams_is_refused_and_left_as_it_is() {
    let host = Host::new().await;
    host.cluster.run("agent --status --state-dir state").await.assert_failed(1, &["no agent has run"]);
    host.append("app.log", text(1..=3));
    host.cluster.run("agent typo logs/app.log --state-dir state").await.assert_failed(1, &["typo does not exist"]);
    let agent = host.start("logs/app.log");
    host.stored_at_least(3).await;
    assert_eq!(host.status().await["running"], true);
    host.ship("logs/app.log").await.assert_failed(1, &["another agent", "state"]);
    stop(agent).await;
    host.cluster.run("agent t logs/app.log --state-dir state").await.assert_failed(1, &["belongs to stream s"]);
    host.cluster.run("agent s logs/app.log --state-dir logs/app.log").await.assert_failed(1, &["cannot use the state"]);

    let file = host.cluster.folder().join("state/state");
    let intact = fs::read(&file).unwrap();
    for damaged in [&intact[..intact.len() / 2], b""] {
        fs::write(&file, damaged).unwrap();
        host.ship("logs/app.log").await.assert_failed(1, &["state/state is damaged", "--from end"]);
        assert_eq!(fs::read(&file).unwrap(), damaged);
    }
    fs::write(&file, intact).unwrap();
    host.ship("logs/app.log").await.assert_succeeded();
    assert_eq!(host.stored().await, lines(1..=3));
}

#[tokio::test]
async fn bad_options_are_named() {
    let host = Host::new().await;
    host.append("app.log", "one\n");
    for (arguments, words) in [
        ("logs/[a", &["logs/[a", "glob"][..]),
        ("logs/app.log --record-start (", &["regular expression", "unclosed group"]),
        ("logs/app.log --key=", &["key is empty"]),
        ("logs/app.log --max-line-size 0", &["longest line"]),
        ("logs/*.lgo", &["*.lgo matches no file"]),
        ("logs", &["is a folder"]),
    ] {
        host.ship(arguments).await.assert_failed(1, words);
    }
    host.cluster.run("agent s logs/app.log --state-dir state --poll 0s").await.assert_failed(1, &["between polls"]);
    assert_eq!(host.stored().await, [""; 0]);
}

#[tokio::test]
async fn files_that_hold_no_lines_are_named_and_the_others_are_shipped() {
    let host = Host::new().await;
    host.append("good\x1b[2J", "fine\n");
    host.append("old.gz", b"\x1f\x8b\x08\0\n\n");
    host.append("windows", b"\xff\xfea\0\n\0");
    fs::write(host.path("").join(OsStr::from_bytes(b"caf\xe9")), "unseen\n").unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, host.path("pipe"), 0o600.into()).unwrap();
    let words = ["old.gz is compressed", "windows is UTF-16", "name that is not UTF-8"];
    let shipped = host.ship("logs/*").await;
    let shown = host.cluster.run("agent --status --state-dir state").await.text();
    assert!(!shipped.stderr.contains('\x1b') && !shown.contains('\x1b'));
    shipped.assert_failed(1, &words);
    assert_mentions(&shown, &words);
    assert_eq!(host.stored().await, ["fine"]);
}

#[tokio::test]
async fn an_unreadable_file_is_named_and_is_shipped_once_it_can_be_read() {
    const NOBODY: u32 = 65_534;
    let host = Host::new().await;
    let set_mode = |path: PathBuf, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    host.append("open.log", "open\n");
    host.append("secret.log", "secret\n");
    set_mode(host.path("secret.log"), 0o000);
    let mut command = host.command("logs/*.log --key k");
    // Root can read anything, so another user runs a copy of the program that it can reach.
    if rustix::process::geteuid().is_root() {
        let (folder, original) = (host.cluster.folder(), command.into_std());
        // Copied by another process, or a test that forks meanwhile would keep it open for writing.
        assert!(Command::new("cp").arg(original.get_program()).arg(folder).status().await.unwrap().success());
        for owned in [folder.to_owned(), folder.join("tristream"), host.path(""), host.path("open.log")] {
            chown(owned, Some(NOBODY), None).unwrap();
        }
        command = Command::new(folder.join("tristream"));
        command.args(original.get_args()).current_dir(folder).uid(NOBODY).gid(NOBODY).kill_on_drop(true);
        command.env_clear().env("TRISTREAM_ENDPOINT", host.cluster.endpoint(0)).stderr(std::process::Stdio::piped());
    }
    let mut agent = Running::start(&mut command);
    assert_mentions(&agent.errors_until("Permission denied").await, &["secret.log"]);
    assert_eq!(host.stored_at_least(1).await, ["open"]);
    assert_mentions(&host.status().await["problems"].to_string(), &["secret.log", "cannot be read"]);

    set_mode(host.path("secret.log"), 0o644);
    assert_eq!(host.stored_at_least(2).await, ["open", "secret"]);
    stop(agent).await;
    assert_eq!(host.status().await["problems"], serde_json::json!({}));
}
