//! The life of keys: the first, revocation, the last; and that secrets stay secret.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::net::TcpStream;
use tristream_client::v1::CreateStreamRequest;
use tristream_client::{ErrorKind, Start, Subscription, WriterOptions};

use crate::harness::*;

async fn end_of(subscription: &mut Subscription) -> tristream_client::Result<()> {
    in_time("the subscription ends", async {
        while let Some(page) = subscription.next().await? {
            assert_eq!(page.records, []);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn revoking_a_key_ends_its_subscriptions_and_streaming_puts_on_every_gateway() {
    let mut cluster = Secured::started(3).await;
    let diskless = cluster.add_gateway().await;
    let admin = cluster.admin(0).await;
    for server in [1, diskless] {
        let stream = format!("s{server}");
        create(&admin, &stream, 1).await;
        let key = cluster.new_key("read:s* write:s*").await;
        let client = cluster.client_with(server, &key).await;
        let mut subscription = follow(&client, &stream, Start::Oldest).await;
        let mut bystander = follow(&cluster.admin(server).await, &stream, Start::Oldest).await;
        let mut writer = client.writer(&stream, WriterOptions::default()).await.unwrap();
        writer.send(numbered(0..1)).await.unwrap().await.unwrap();
        assert_eq!(texts(&take(&mut subscription, 1).await), ["0"]);

        cluster.revoke(&key).await;
        assert_refused(end_of(&mut subscription).await, ErrorKind::Unauthenticated, &["revoked"]);
        let late = async { writer.send(numbered(1..2)).await?.await };
        assert_refused(late.await, ErrorKind::Unauthenticated, &["revoked"]);
        put(&admin, &stream, numbered(2..3)).await;
        assert_eq!(texts(&take(&mut bystander, 2).await), ["0", "2"]);
    }
}

#[tokio::test]
async fn the_first_key_ends_keyless_use_for_good_and_a_new_configured_key_ends_a_lock_out() {
    let mut cluster = Cluster::one_node().await;
    let with = async |cluster: &Cluster, key: &str, line: &str| {
        run(cluster.command(line).env("TRISTREAM_ACCESS_KEY", key), b"").await
    };
    let keyless = cluster.client().await;
    create(&keyless, "s", 1).await;
    let mut subscription = follow(&keyless, "s", Start::Oldest).await;
    cluster.run("key create read:*").await.assert_failed(1, &["admin:*"]);
    let key = cluster.run("key create admin:* --label first").await.text();
    let (id, secret) = key.trim().split_once(':').unwrap();
    assert_refused(end_of(&mut subscription).await, ErrorKind::Unauthenticated, &["needs an access key"]);
    for line in ["key list", "key list --json"] {
        let listed = with(&cluster, &key, line).await.text();
        assert!(listed.contains(id) && listed.contains("first") && !listed.contains(secret), "{listed}");
    }

    with(&cluster, &key, &format!("key revoke {id}")).await.assert_succeeded();
    cluster.kill(0).await;
    cluster.start(0).await;
    cluster.run("stream list").await.assert_failed(1, &["needs an access key", "TRISTREAM_ACCESS_KEY"]);
    with(&cluster, &key, "stream list").await.assert_failed(1, &["revoked"]);

    cluster.environment.insert("TRISTREAM_ADMIN_KEY", "rescue:secret".into());
    cluster.kill(0).await;
    cluster.start(0).await;
    with(&cluster, "rescue:secret", "key revoke rescue").await.assert_succeeded();
    cluster.kill(0).await;
    cluster.start(0).await;
    with(&cluster, "rescue:secret", "stream list").await.assert_failed(1, &["revoked"]);
}

#[tokio::test]
async fn a_wiped_node_is_never_keyless() {
    let mut cluster = Cluster::three_zones().await;
    cluster.run("key create admin:*").await.assert_succeeded();
    cluster.kill_all().await;
    cluster.wipe(0);
    cluster.launch(0);
    eventually("it listens", async || cluster.http_status(0, "/healthz").await == Some(200)).await;
    assert_eq!(cluster.http_status(0, "/metrics").await, Some(503));
    assert!(cluster.stub(0).new_producer(tristream_client::v1::NewProducerRequest {}).await.is_err());

    cluster.launch(1);
    cluster.launch(2);
    eventually("it knows that keys are needed", async || {
        let status = cluster.http_status(0, "/metrics").await.unwrap();
        assert!(matches!(status, 401 | 503), "{status}");
        status == 401
    })
    .await;
}

#[tokio::test]
async fn a_keyless_server_refuses_what_a_foreign_page_could_send() {
    let cluster = Cluster::one_node().await;
    let kinesis = "POST / HTTP/1.1\r\nX-Amz-Target: Kinesis_20131202.ListStreams";
    let sts = "POST / HTTP/1.1\r\nContent-Type: application/x-www-form-urlencoded";
    let grpc = "POST /tristream.v1.Tristream/ListStreams HTTP/1.1\r\nContent-Type: application/grpc";
    for request in ["GET /metrics HTTP/1.1", kinesis, sts, grpc] {
        for (headers, is_foreign) in [
            ("Host: localhost", false),
            ("Host: 127.0.0.1:1\r\nOrigin: http://127.0.0.1:1", false),
            ("Host: rebound.test", true),
            ("Host: localhost\r\nOrigin: https://page.test", true),
            ("Host: localhost\r\nOrigin: null", true),
        ] {
            let socket = TcpStream::connect(cluster.ports.client(0)).await.unwrap();
            let (_, response) = http_exchange(socket, &format!("{request}\r\n{headers}")).await;
            assert_eq!(response.contains("loopback"), is_foreign, "{request} {headers}: {response}");
        }
    }
}

#[tokio::test]
async fn a_key_lists_only_its_streams_and_only_a_reader_sees_hot_keys() {
    let cluster = Secured::started(1).await;
    let admin = cluster.admin(0).await;
    create(&admin, "hidden", 1).await;
    create(&admin, "own", 1).await;
    let writer = cluster.client_with(0, &cluster.new_key("write:own").await).await;
    let names: Vec<_> = writer.list_streams().await.unwrap().into_iter().map(|stream| stream.name).collect();
    assert_eq!(names, ["own"]);
    eventually("a key is hot", async || {
        put(&writer, "own", vec![tristream_client::record("hot", "data"); 500]).await;
        let seen_by_writer = writer.describe_stream_with_hot_keys("own").await.unwrap().hot_keys;
        assert_eq!(seen_by_writer, []);
        !admin.describe_stream_with_hot_keys("own").await.unwrap().hot_keys.is_empty()
    })
    .await;
    assert_eq!(writer.describe_stream_with_hot_keys("own").await.unwrap().hot_keys, []);
}

#[tokio::test]
async fn no_secret_reaches_a_log_an_error_or_a_file_that_others_can_read() {
    let mut cluster = Secured::unstarted(3).await;
    cluster.environment.insert("TRISTREAM_LOG", "trace,openraft=trace,requests=trace".into());
    cluster.start_all().await;
    let (admin, made) = (cluster.secret("admin.key"), cluster.new_key("read:*").await);
    let client = cluster.admin(1).await.with_patience(Duration::from_secs(90));
    client.create_stream(CreateStreamRequest { encrypted: true, ..on_demand("s", 1) }).await.unwrap();
    put_one(&client, "s", "k", "v").await;
    let basic = BASE64_STANDARD.encode(&made);
    let socket = cluster.tls(cluster.ports.client(2), "localhost").await.unwrap();
    let head = format!("GET /metrics HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {basic}");
    assert_eq!(http_exchange(socket, &head).await.0, 200);

    let mut said = String::new();
    for (key, line) in [
        (format!("{made}x"), "stream list".into()),
        (made.replace(':', " "), "stream list".into()),
        (made.clone(), "put s".into()),
        (admin.clone(), format!("key revoke {made}")),
        (admin.clone(), "stream list --access-key-file secrets/master.key".into()),
        (admin.clone(), "stream list --ca-file secrets/server.key".into()),
    ] {
        let failed = cluster.run_with(&key, &line).await;
        assert_eq!(failed.code, Some(1), "{line}: {}", failed.stderr);
        said += &failed.stderr;
    }
    let mut traced = cluster.command("key create admin:* --ca-file secrets/ca.pem");
    traced.envs([
        ("TRISTREAM_LOG", "trace,openraft=trace,requests=trace"),
        ("TRISTREAM_ENDPOINT", &cluster.url(0)),
        ("TRISTREAM_ACCESS_KEY", &admin),
    ]);
    let traced = run(&mut traced, b"").await;
    said += &traced.stderr;
    let newest = traced.text();
    cluster.kill_all().await;
    said.extend(ZONES.map(|zone| cluster.log(zone)));
    assert!(said.contains("TRACE"));

    let mut secrets = vec![basic, cluster.secret("master.key")];
    secrets.extend([&admin, &made, &newest].map(|key| key.trim().split_once(':').unwrap().1.to_owned()));
    secrets
        .extend(["ca.key", "server.key", "peer.key"].map(|name| cluster.secret(name).lines().nth(2).unwrap().into()));
    for secret in secrets {
        let as_numbers = format!("{:?}", secret.as_bytes());
        for form in [&secret, &hex::encode(&secret), as_numbers.trim_matches(['[', ']'])] {
            assert_eq!(said.lines().find(|line| line.contains(form)), None);
        }
    }
    for folder in ["secrets", "a"].map(|name| cluster.folder().join(name)) {
        for path in files_under(&folder).into_iter().chain([folder]) {
            let is_private = path.metadata().unwrap().permissions().mode() & 0o077 == 0;
            assert!(is_private || path.extension().is_some_and(|it| it == "pem"), "{path:?}");
        }
    }
}
