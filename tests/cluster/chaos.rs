//! Real processes are killed, frozen, wiped and damaged at random, under the checked workload.

use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use tristream_chaos::Plan;

use crate::harness::*;

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    KillAll,
    KillTwo,
    Terminate,
    Freeze,
    Wipe,
    Damage,
}

const FAULTS: [Fault; 7] =
    [Fault::Kill, Fault::KillAll, Fault::KillTwo, Fault::Terminate, Fault::Freeze, Fault::Wipe, Fault::Damage];

/// Flips a bit in a file of the log or the catalogue, or cuts it short, or removes it.
fn damage(cluster: &Cluster, zone: usize, rng: &mut Rng) -> String {
    let mut files = cluster.files(zone);
    files.retain(|path| path.parent() != Some(&cluster.data_dir(zone)));
    let path = rng.choice(files).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let mut places = (0..10_000).filter_map(|_| rng.choice(0..bytes.len()));
    let (at, how) = (places.find(|at| bytes[*at] != 0), rng.u8(..4));
    match (at, how) {
        (Some(at), 0..2) => bytes[at] ^= 1 << rng.u32(..8),
        (Some(at), 2) => bytes.truncate(at),
        _ => return fs::remove_file(&path).map(|()| format!("removed {}", path.display())).unwrap(),
    }
    fs::write(&path, bytes).unwrap();
    format!("{} {} at {at:?}", if how == 2 { "cut" } else { "flipped a bit in" }, path.display())
}

/// Starts what is not running, as a service manager would, until all zones are ready.
async fn heal(cluster: &mut Cluster, damaged: &[bool; 3]) {
    eventually("all zones are ready", async || {
        let mut all_ready = true;
        for zone in ZONES {
            let ended = cluster.reap(zone);
            assert!(ended.is_none() || damaged[zone], "zone {zone} stopped for no reason: {ended:?}");
            if !cluster.is_running(zone) {
                cluster.launch(zone);
            }
            all_ready &= cluster.http_status(zone, "/readyz").await == Some(200);
        }
        all_ready
    })
    .await;
}

/// Each fault once; with `SOAK=20m`, again and again for that long.
#[tokio::test]
async fn random_faults_break_no_promise() {
    let soak = std::env::var("SOAK").map_or(Duration::ZERO, |text| humantime::parse_duration(&text).unwrap());
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |text| text.parse().unwrap());
    println!("SEED={seed}");
    let (mut rng, mut cluster) = (Rng::with_seed(seed), Cluster::with_flags(3, "--scrub-every 10s").await);
    let checked = Checked::start(&cluster, &ZONES, Plan::in_real_time(seed)).await;
    let (began, mut faults, mut damaged) = (Instant::now(), FAULTS, [false; 3]);
    loop {
        rng.shuffle(&mut faults);
        for fault in faults {
            let zone = rng.usize(..3);
            let mut what = format!("{fault:?}, zone {zone}, at {:.0?}", began.elapsed());
            match fault {
                Fault::Kill | Fault::KillTwo | Fault::Wipe | Fault::Damage => cluster.kill(zone).await,
                Fault::KillAll => cluster.kill_all().await,
                Fault::Terminate => cluster.terminate(zone).await,
                Fault::Freeze => cluster.signal(zone, Signal::STOP),
            }
            match fault {
                Fault::KillTwo => cluster.kill((zone + 1) % 3).await,
                Fault::Wipe => cluster.wipe(zone),
                Fault::Damage => {
                    (damaged[zone], what) = (true, format!("{what}: {}", damage(&cluster, zone, &mut rng)))
                }
                _ => {}
            }
            tokio::time::sleep(Duration::from_millis(rng.u64(..1_500))).await;
            if matches!(fault, Fault::KillAll | Fault::KillTwo) {
                cluster.launch(zone);
            }
            if matches!(fault, Fault::KillAll) {
                cluster.launch((zone + 1) % 3);
            }
            // One zone is still away.
            checked.outlasts(&what).await;
            if matches!(fault, Fault::Freeze) {
                cluster.signal(zone, Signal::CONT);
            }
            heal(&mut cluster, &damaged).await;
        }
        if began.elapsed() >= soak {
            break;
        }
    }
    println!("passed after {:.0?}: {}", began.elapsed(), checked.finish().await);
}

#[tokio::test]
async fn a_rolling_restart_fails_no_call_of_a_caller_that_never_retries() {
    let mut cluster = Cluster::three_zones().await;
    let gateway = cluster.add_gateway().await;
    let plan = Plan { attempt_timeout: DEADLINE, reshard_every: None, ..Plan::in_real_time(1) };
    let checked = Checked::start(&cluster, &[gateway], plan).await;
    for zone in ZONES {
        cluster.terminate(zone).await;
        checked.outlasts("a restart").await;
        cluster.start(zone).await;
    }
    assert_eq!(checked.finish().await.failed_calls, 0);
}

#[tokio::test]
async fn with_two_zones_down_a_write_fails_within_its_deadline_and_is_never_stored() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client_of(0).await.with_patience(Duration::ZERO);
    create(&client, "s", 1).await;
    put_one(&client, "s", "k", "before").await;
    cluster.kill(1).await;
    cluster.kill(2).await;
    eventually("the zone knows that it is alone", async || cluster.log(0).matches("a peer is down").count() >= 2).await;
    assert_eq!(cluster.http_status(0, "/readyz").await, Some(503));

    // The client would say that the outcome is unknown if it had to stop waiting by itself.
    let refused = client.put_record("s", tristream_client::record("k", "alone")).await;
    assert_refused(refused, tristream_client::ErrorKind::Unavailable, &["majority"]);
    cluster.start(1).await;
    assert_eq!(texts(&read_all(&cluster.client().await, "s").await), ["before"]);
}
