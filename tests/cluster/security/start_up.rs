//! What a server needs before it goes on a network.

use std::fs;
use std::path::Path;

use tokio::process::Command;

use crate::harness::*;

const OWN_ADDRESS: &str = "192.0.2.1";

/// Runs a shell script in a network namespace of its own, whose loopback device also has [`OWN_ADDRESS`].
/// Its processes end with it.
async fn isolated(folder: &Path, script: &str) -> Finished {
    let prelude = format!(
        "set -e; ip link set lo up; ip address add {OWN_ADDRESS} dev lo
         tristream() {{ '{}' \"$@\"; }}
         ready() {{ until tristream cluster ready >/dev/null 2>&1; do sleep 0.1; done; }}",
        env!("CARGO_BIN_EXE_tristream")
    );
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--pid", "--kill-child", "sh", "-c", &format!("{prelude}\n{script}")]);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(folder).kill_on_drop(true);
    let piped = std::process::Stdio::piped;
    run(command.stdin(piped()).stdout(piped()).stderr(piped()), b"").await
}

#[tokio::test]
async fn an_open_address_needs_keys_tls_and_peer_certificates_and_the_error_says_how() {
    let folder = tempfile::tempdir().unwrap();
    let open = "tristream serve --data-dir d --listen 0.0.0.0:4567";
    let zone = "tristream serve --data-dir z --zone a";
    for (script, word) in [
        (format!("TRISTREAM_ADMIN_KEY=a:b {open}"), "--no-tls"),
        (format!("{open} --no-tls unwanted"), "no access keys"),
        (format!("tristream init s; rm s/admin.key; {open} --secrets-dir s"), "no access keys"),
        (format!("TRISTREAM_ADMIN_KEY=a:b {zone} --peer-listen 0.0.0.0:1 --join 127.0.0.1:1"), "authenticate"),
        (format!("{zone} --peer-listen 127.0.0.1:1 --join {OWN_ADDRESS}:1"), "authenticate"),
        (format!("tristream gateway --join {OWN_ADDRESS}:1"), "authenticate"),
        (format!("{open} --secrets-dir missing"), "missing"),
    ] {
        isolated(folder.path(), &script).await.assert_failed(1, &[word, "tristream init"]);
    }
}

#[tokio::test]
async fn a_key_from_the_environment_is_enough_and_no_secret_crosses_a_network_in_the_clear() {
    let folder = tempfile::tempdir().unwrap();
    let script = |why| {
        format!(
            "TRISTREAM_ADMIN_KEY=id:secret tristream serve --data-dir {why} --listen 0.0.0.0:4567 --no-tls {why} >log 2>&1 &
             ready
             export TRISTREAM_ENDPOINT=http://{OWN_ADDRESS}:4567
             if tristream stream list; then exit 9; fi
             export TRISTREAM_ACCESS_KEY=id:secret
             tristream stream create s; echo carried | tristream put s; tristream get s | grep carried
             tristream key create read:s"
        )
    };
    isolated(folder.path(), &script("unwanted")).await.assert_failed(1, &["in the clear"]);
    isolated(folder.path(), &script("proxy")).await.assert_succeeded();
}

#[tokio::test]
async fn a_bad_secrets_file_stops_the_start_and_is_named_but_not_quoted() {
    let cluster = Secured::unstarted(3).await;
    let start = async |flags: &[&str]| {
        let mut command = cluster.server_command(0);
        Running::start(command.args(["--secrets-dir", "secrets"]).args(flags).current_dir(cluster.folder()))
            .ended()
            .await
    };
    for name in ["admin.key", "master.key", "server.pem", "server.key", "peer.pem", "peer.key", "ca.pem"] {
        let good = cluster.secret(name);
        fs::write(cluster.secret_path(name), "id:private\nwords").unwrap();
        let refused = start(&[]).await;
        assert!(!refused.stderr.contains("words"), "{}", refused.stderr);
        refused.assert_failed(1, &[name]);
        // As an editor on Windows saves it. Each later round gets past this file.
        fs::write(cluster.secret_path(name), format!("\u{feff}{}\r\n", good.replace('\n', "\r\n"))).unwrap();
    }
    let mismatched = ["--tls-cert", "secrets/server.pem", "--tls-key", "secrets/peer.key"];
    start(&mismatched).await.assert_failed(1, &["does not go with"]);
    fs::create_dir_all(cluster.data_dir(0)).unwrap();
    fs::copy(cluster.secret_path("master.key"), cluster.data_dir(0).join("key")).unwrap();
    start(&["--master-key-file", "a/key"]).await.assert_failed(1, &["in the data folder"]);
}
