//! Damaged folders, bit rot and full disks, with no operator to help.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use tristream_client::{ErrorKind, record};

use crate::harness::*;

/// Where the zone's log holds `text`.
fn copies_of(cluster: &Cluster, zone: usize, text: &str) -> Vec<(PathBuf, u64)> {
    let mut copies = Vec::new();
    for path in cluster.files(zone).into_iter().filter(|path| path.extension().is_some_and(|it| it == "seg")) {
        let bytes = fs::read(&path).unwrap_or_default();
        copies.extend(memchr::memmem::find_iter(&bytes, text).map(|at| (path.clone(), at as u64)));
    }
    copies
}

#[tokio::test]
async fn a_damaged_folder_heals_by_itself_and_is_not_ready_before() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 4).await;
    let stored = put(&client, "s", numbered(0..300)).await;
    let before = cluster.nodes().await.remove(0).id;
    cluster.kill(0).await;
    cluster.kill(1).await;
    fs::write(cluster.data_dir(0).join("log/manifest"), "not a manifest").unwrap();

    cluster.launch(0);
    eventually("the node waits", async || cluster.log(0).contains("waiting for a majority")).await;
    assert_eq!(cluster.http_status(0, "/readyz").await, Some(503));
    assert_eq!(cluster.http_status(2, "/readyz").await, Some(503), "the damaged node counts towards a majority");

    cluster.start(1).await;
    cluster.wait_until_ready(0).await;
    // Ready means whole, so another zone may go at once.
    cluster.kill(2).await;
    let healed = cluster.nodes().await.remove(0);
    assert_ne!(healed.id, before);
    assert_eq!((healed.replicas, healed.replicas_behind), (4, 0));
    assert_holds_exactly(&read_all(&cluster.client_of(0).await, "s").await, &stored);
    assert!(!cluster.files(0).iter().any(|path| path.parent().unwrap().ends_with("damaged")));
}

#[tokio::test]
async fn a_catalogue_that_is_rolled_back_or_damaged_deletes_no_stream() {
    let mut cluster = Cluster::three_zones().await;
    cluster.terminate(0).await;
    let in_catalogue = |cluster: &Cluster| -> Vec<PathBuf> {
        cluster.files(0).into_iter().filter(|path| path.starts_with(cluster.data_dir(0).join("catalog"))).collect()
    };
    let old: Vec<_> = in_catalogue(&cluster).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    assert!(!old.is_empty());
    cluster.start(0).await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let stored = put(&client, "s", numbered(0..100)).await;
    let id = cluster.nodes().await.remove(0).id;

    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..8 {
        cluster.terminate(0).await;
        for path in in_catalogue(&cluster) {
            let mut bytes = fs::read(&path).unwrap();
            let used = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0);
            (0..round).filter_map(|_| rng.choice(0..used)).for_each(|at| bytes[at] ^= 0x40);
            fs::write(path, bytes).unwrap();
        }
        if round == 0 {
            in_catalogue(&cluster).into_iter().for_each(|path| fs::remove_file(path).unwrap());
            old.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        }
        cluster.start(0).await;
        let node = cluster.nodes().await.remove(0);
        assert_eq!((&node.id, node.replicas), (&id, 2));
    }
    assert_holds_exactly(&read_all(&cluster.client_of(0).await, "s").await, &stored);
}

#[tokio::test]
async fn the_scrubber_repairs_rot_in_different_records_of_two_zones() {
    let mut cluster = Cluster::with_flags(3, "--scrub-every 1s").await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let records = ["the first record to rot", "the second record to rot"];
    for (zone, text) in records.into_iter().enumerate() {
        put_one(&client, "s", "k", text).await;
        eventually("the zone has the record", async || !copies_of(&cluster, zone, text).is_empty()).await;
    }
    // After a restart the records are on disk only, and no start reads them again.
    for zone in [0, 1] {
        cluster.terminate(zone).await;
        cluster.start(zone).await;
    }
    cluster.kill(2).await;
    for (zone, text) in records.into_iter().enumerate() {
        for (path, at) in copies_of(&cluster, zone, text) {
            File::options().write(true).open(path).unwrap().write_all_at(b"T", at).unwrap();
        }
    }

    eventually("both are repaired", async || cluster.nodes().await[..2].iter().all(|node| node.repaired_entries > 0))
        .await;
    for (zone, text) in records.into_iter().enumerate() {
        eventually("the copy is on disk", async || !copies_of(&cluster, zone, text).is_empty()).await;
        assert_eq!(texts(&read_all(&cluster.client_of(zone).await, "s").await), records);
    }
}

#[tokio::test]
async fn a_nearly_full_disk_refuses_puts_serves_reads_and_deletions_and_recovers_by_itself() {
    let disk = rustix::fs::statvfs(env!("CARGO_TARGET_TMPDIR")).unwrap();
    // Large, so that what else happens on this disk does not count.
    let filler_bytes = (disk.f_bavail * disk.f_frsize / 2).min(8 << 30);
    let reserve = disk.f_bavail * disk.f_frsize - filler_bytes / 2;
    let cluster = Cluster::with_flags(3, &format!("--disk-reserve {reserve}")).await;
    let client = cluster.client().await;
    create(&client, "kept", 2).await;
    create(&client, "deleted", 2).await;
    put_one(&client, "kept", "k", "before").await;
    put_mib(&client, "deleted", 16).await;
    let used_mib = cluster.disk_mib(0);

    let filler = tempfile::tempfile_in(cluster.folder()).unwrap();
    rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), 0, filler_bytes).unwrap();
    eventually("all disks are full", async || cluster.nodes().await.iter().all(|node| node.disk_full)).await;
    let refused = client.clone().with_patience(Duration::ZERO).put_record("kept", record("k", "refused")).await;
    assert_refused(refused, ErrorKind::DiskFull, &["nearly full"]);
    assert_eq!(cluster.http_status(0, "/readyz").await, Some(503));
    assert_eq!(texts(&read_all(&client, "kept").await), ["before"]);
    client.delete_stream("deleted").await.unwrap();
    eventually("the stream's space is back", async || cluster.disk_mib(0) + 12 <= used_mib).await;

    drop(filler);
    put_one(&client, "kept", "k", "after").await;
    assert_eq!(texts(&read_all(&client, "kept").await), ["before", "after"]);
}
