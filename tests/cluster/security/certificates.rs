//! TLS on the client port, and who may be a node.

use std::fs;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::{await_log, lies_in};
use crate::harness::*;

#[tokio::test]
async fn a_tls_port_serves_only_health_in_the_clear_and_clients_say_what_is_wrong() {
    let cluster = Secured::started(1).await;
    let key = cluster.secret("admin.key");
    cluster.run_with(&key, "stream create s").await.assert_succeeded();
    assert_eq!(cluster.run(&format!("cluster ready {}", cluster.ports.client(0))).await.text(), "ready\n");
    cluster.run(&format!("cluster ready {}", cluster.ports.client(1))).await.assert_failed(3, &["no node answers"]);
    assert_eq!(cluster.http_status(0, "/metrics").await, Some(400));
    let plain = format!("stream list --endpoint {}", cluster.endpoint(0));
    cluster.run_with(&key, &plain).await.assert_failed(1, &["https://"]);
    cluster.run("init other").await.assert_succeeded();
    cluster.run_with(&key, "stream list --ca-file other/ca.pem").await.assert_failed(1, &["certificate", "ca.pem"]);
}

#[tokio::test]
async fn certificates_reload_and_a_bad_one_changes_nothing() {
    let mut cluster = Secured::started(3).await;
    let port = cluster.ports.client(0);
    let shown = async |name| {
        let socket = cluster.tls(port, name).await.ok()?;
        Some(socket.get_ref().1.peer_certificates().unwrap()[0].to_vec())
    };
    let (first, secrets) = (shown("streams.test").await.unwrap(), ["admin.key", "master.key", "ca.pem"]);
    let kept = secrets.map(|name| cluster.secret(name));
    cluster.run("init secrets").await.assert_failed(1, &["already", "--renew"]);
    cluster.run("init secrets --if-missing").await.assert_succeeded();
    fs::write(cluster.secret_path("server.pem"), "half written").unwrap();
    await_log(&cluster, 0, "keeping the old certificates").await;
    assert_eq!(shown("streams.test").await.unwrap(), first);

    cluster.run("init secrets --renew").await.assert_succeeded();
    eventually("a new certificate has the old name", async || shown("streams.test").await.unwrap() != first).await;
    assert_eq!(shown("new.test").await, None);
    cluster.run("init secrets --renew --host new.test").await.assert_succeeded();
    eventually("the new name is served", async || shown("new.test").await.is_some()).await;
    assert_eq!(secrets.map(|name| cluster.secret(name)), kept);

    // Only nodes that have reloaded their peer files can talk to one with another CA.
    cluster.run("init next").await.assert_succeeded();
    for name in ["ca.pem", "peer.pem", "peer.key"] {
        fs::copy(cluster.folder().join("next").join(name), cluster.secret_path(name)).unwrap();
    }
    cluster.kill(1).await;
    cluster.start(1).await;
}

#[tokio::test]
async fn a_stranger_can_neither_join_nor_send_anything() {
    let mut cluster = Secured::started(3).await;
    let admin = cluster.admin(0).await;
    create(&admin, "private-name", 1).await;
    let ids = async || admin.cluster_status().await.unwrap().nodes.into_iter().map(|node| node.id).collect::<Vec<_>>();
    let members = ids().await;
    cluster.kill(2).await;

    // Each trusts the cluster's CA, so it is the members that must refuse.
    for (folder, source, files) in [("foreign", "foreign", "peer"), ("client-port", "secrets", "server")] {
        cluster.run(&format!("init {folder}")).await.assert_succeeded();
        let at = |folder: &str, name: &str| cluster.folder().join(folder).join(name);
        for kind in ["pem", "key"] {
            let contents = fs::read(at(source, &format!("{files}.{kind}"))).unwrap();
            fs::write(at(folder, &format!("peer.{kind}")), contents).unwrap();
        }
        fs::copy(at("secrets", "ca.pem"), at(folder, "ca.pem")).unwrap();
    }
    fs::create_dir(cluster.folder().join("none")).unwrap();
    for folder in ["none", "foreign", "client-port"] {
        cluster.wipe(2);
        let mut stranger = cluster.server_command(2);
        let mut stranger = Running::start(stranger.env("TRISTREAM_SECRETS_DIR", cluster.folder().join(folder)));
        // It names the members as silent: they have not even greeted it.
        let said = stranger.errors_until("waiting for a member").await;
        assert_mentions(
            said.lines().last().unwrap(),
            &[0, 1].map(|it| cluster.ports.peer(it).to_string()).each_ref().map(String::as_str),
        );
        assert_eq!(cluster.http_status(2, "/readyz").await, Some(503));
        assert_eq!(ids().await, members);
        stranger.child.kill().await.unwrap();
        assert!(!lies_in(&cluster.data_dir(2), b"private-name"), "{folder}");
    }
    await_log(&cluster, 0, "TLS with a peer failed").await;

    let mut uncertified = cluster.tls(cluster.ports.peer(0), "peer.tristream.invalid").await.unwrap();
    assert_mentions(&uncertified.read_u8().await.unwrap_err().to_string(), &["CertificateRequired"]);
    let (mut silent, mut heard) = (TcpStream::connect(cluster.ports.peer(0)).await.unwrap(), Vec::new());
    in_time("a silent caller is dropped", silent.read_to_end(&mut heard)).await.unwrap();
    assert_eq!(heard, b"");

    cluster.wipe(2);
    cluster.start(2).await;
    assert_ne!(ids().await, members);
    cluster.terminate(2).await;
    assert!(lies_in(&cluster.data_dir(2), b"private-name"));
}
