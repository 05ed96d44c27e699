//! `tristream bench` counts truly. How fast anything is does not matter here.

use crate::harness::*;

#[tokio::test]
async fn bench_measures_every_phase_and_leaves_nothing_behind() {
    let cluster = Cluster::one_node().await;
    std::fs::create_dir(cluster.folder().join("scratch")).unwrap();
    let line = "bench --duration 1s --warm-up 0s --batch 10 --in-flight 2 --rate 200 --disk scratch --json";
    let report = cluster.run(line).await.json();
    let figure = |pointer: &str| report.pointer(pointer).and_then(|value| value.as_f64()).unwrap();

    assert!(0.0 < figure("/put/records") && figure("/put/records") <= figure("/put/records_stored"));
    assert_eq!(figure("/read/records"), figure("/put/records_stored"));
    assert_eq!([figure("/steady/acknowledged/samples"), figure("/steady/delivered/samples")], [200.0; 2]);
    assert!(
        0.0 < figure("/one_at_a_time/p50_ms") && figure("/one_at_a_time/p50_ms") <= figure("/one_at_a_time/max_ms")
    );
    let share = figure("/put/mib_per_second") * 3.0 / figure("/disk/0/mib_per_second");
    assert!((figure("/disk/0/put_share") / share - 1.0).abs() < 1e-6);
    assert_eq!(cluster.client().await.list_streams().await.unwrap(), []);
    assert_eq!(std::fs::read_dir(cluster.folder().join("scratch")).unwrap().count(), 0);
}

#[tokio::test]
async fn bench_can_write_a_given_amount_and_keep_it() {
    let cluster = Cluster::one_node().await;
    let line = "bench put --shards 3 --record-size 2KiB --batch 64 --total 1MiB --warm-up 0s --duration 80s --keep";
    assert_mentions(&cluster.run(line).await.text(), &["3 shards", "MiB/s", "p99"]);
    let client = cluster.client().await;
    let records = read_all(&client, &client.list_streams().await.unwrap()[0].name).await;
    assert!(records.len() == 512 && records.iter().all(|record| record.data.len() == 2048));
}

#[tokio::test]
async fn bench_reads_back_all_that_it_put_through_the_producer() {
    let cluster = Cluster::one_node().await;
    let line = "bench read --producer --record-size 100 --total 300KB --warm-up 0s --duration 80s --json";
    let report = cluster.run(line).await.json();
    assert_eq!([&report["put"]["records_stored"], &report["read"]["records"]], [3000; 2]);
}
