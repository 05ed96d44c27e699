# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a cluster with only passing troubles raises nothing
    interval: 1m
    input_series:
      - { series: 'tristream_build_info', values: '1x59' }
      - { series: 'tristream_cluster_node_up{instance="a", zone="b", node="1"}', values: '1x59' }
      - { series: 'tristream_cluster_leaderless_shards{instance="a"}', values: '0x57 5 0' }
      - { series: 'tristream_cluster_open_shards', values: '80x59' }
      - { series: 'tristream_cluster_shard_limit', values: '100x59' }
      - { series: 'tristream_node_ready{instance="a"}', values: '0x9 1x49' }
      - { series: 'tristream_node_replicas_behind{instance="a"}', values: '500-2x59' }
      - { series: 'tristream_node_elections_won_total{instance="a"}', values: '0x54 900x4' }
      - { series: 'tristream_node_sync_duration_seconds_bucket{instance="a", le="0.128"}', values: '0+100x59' }
      - { series: 'tristream_node_sync_duration_seconds_bucket{instance="a", le="0.512"}', values: '0+100x59' }
      - { series: 'tristream_node_sync_duration_seconds_bucket{instance="a", le="+Inf"}', values: '0+100x59' }
      - { series: 'tristream_node_disk_available_bytes{instance="a"}', values: '1000-1x59' }
      - { series: 'tristream_node_disk_full{instance="a"}', values: '0x59' }
      - { series: 'tristream_node_repaired_entries_total{instance="a"}', values: '3x59' }
      - { series: 'tristream_api_requests_total{api="aws"}', values: '0+1000x59' }
      - { series: 'tristream_api_faults_total{api="aws"}', values: '0+1x59' }
      - { series: 'tristream_call_failed_records_total{stream="s"}', values: '0x57 9 9' }
      - { series: 'tristream_stream_throttled_records_total{stream="s"}', values: '0x54 9x4' }
      - { series: 'tristream_stream_throttled_reads_total{stream="s"}', values: '0+9x59' }
      - { series: 'tristream_stream_misrouted_records_total{stream="s"}', values: '0x54 9x4' }
      - { series: 'tristream_group_lag_seconds{stream="s", group="g"}', values: '60x59' }
      - { series: 'tristream_delivery_step_lag_seconds{delivery="d", step="s3"}', values: '900x59' }
      - { series: 'tristream_delivery_retries_total{delivery="d"}', values: '0x54 4x4' }
      - { series: 'tristream_delivery_failed_records_total{delivery="d"}', values: '2x59' }
      - { series: 'tristream_trigger_lag_seconds{stream="s", trigger="t"}', values: '300x59' }
      - { series: 'tristream_trigger_failed_records_total{stream="s", trigger="t"}', values: '2x59' }
      - { series: 'tristream_application_held_up{application="q"}', values: '0x57 1 1' }
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples: []
  - name: each lasting trouble raises its alert
    interval: 1m
    input_series:
      - { series: 'tristream_cluster_node_up{instance="a", zone="b", node="1"}', values: '0x59' }
      - { series: 'tristream_cluster_leaderless_shards{instance="a"}', values: '5x59' }
      - { series: 'tristream_cluster_open_shards', values: '95x59' }
      - { series: 'tristream_cluster_shard_limit', values: '100x59' }
      - { series: 'tristream_node_ready{instance="a"}', values: '0x59' }
      - { series: 'tristream_node_replicas_behind{instance="a"}', values: '7x59' }
      - { series: 'tristream_node_elections_won_total{instance="a"}', values: '0+3x59' }
      - { series: 'tristream_node_sync_duration_seconds_bucket{instance="a", le="0.128"}', values: '0+90x59' }
      - { series: 'tristream_node_sync_duration_seconds_bucket{instance="a", le="0.512"}', values: '0+100x59' }
      - { series: 'tristream_node_sync_duration_seconds_bucket{instance="a", le="+Inf"}', values: '0+100x59' }
      - { series: 'tristream_node_disk_available_bytes{instance="a"}', values: '1000-10x59' }
      - { series: 'tristream_node_disk_full{instance="a"}', values: '1x59' }
      - { series: 'tristream_node_repaired_entries_total{instance="a"}', values: '3x29 4x29' }
      - { series: 'tristream_api_requests_total{api="aws"}', values: '0+1000x59' }
      - { series: 'tristream_api_faults_total{api="aws"}', values: '0+50x59' }
      - { series: 'tristream_call_failed_records_total{stream="s"}', values: '0+9x59' }
      - { series: 'tristream_stream_throttled_records_total{stream="s"}', values: '0+9x59' }
      - { series: 'tristream_stream_throttled_reads_total{stream="s"}', values: '0+600x59' }
      - { series: 'tristream_stream_misrouted_records_total{stream="s"}', values: '0+1x59' }
      - { series: 'tristream_group_lag_seconds{stream="s", group="g"}', values: '0+60x59' }
      - { series: 'tristream_delivery_step_lag_seconds{delivery="d", step="s3"}', values: '0+60x59' }
      - { series: 'tristream_delivery_retries_total{delivery="d"}', values: '0+6x59' }
      - { series: 'tristream_delivery_failed_records_total{delivery="d"}', values: '2x54 3x4' }
      - { series: 'tristream_trigger_lag_seconds{stream="s", trigger="t"}', values: '0+60x59' }
      - { series: 'tristream_trigger_failed_records_total{stream="s", trigger="t"}', values: '2x54 3x4' }
      - { series: 'tristream_application_held_up{application="q"}', values: '1x59' }
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 59m
        exp_samples:
          - { labels: '{alertname="TristreamUnreachable"}', value: 1 }
          - { labels: '{alertname="TristreamNodeDown", zone="b", node="1"}', value: 1 }
          - { labels: '{alertname="TristreamShardsWithoutLeader"}', value: 1 }
          - { labels: '{alertname="TristreamNodeNotReady", instance="a"}', value: 1 }
          - { labels: '{alertname="TristreamReplicasBehind", instance="a"}', value: 1 }
          - { labels: '{alertname="TristreamElectionsRepeat", instance="a"}', value: 1 }
          - { labels: '{alertname="TristreamSyncsSlow", instance="a"}', value: 1 }
          - { labels: '{alertname="TristreamDiskFillsUp", instance="a"}', value: 1 }
          - { labels: '{alertname="TristreamDiskFull", instance="a"}', value: 1 }
          - { labels: '{alertname="TristreamDiskDamaged", instance="a"}', value: 1 }
          - { labels: '{alertname="TristreamRequestsFail", api="aws"}', value: 1 }
          - { labels: '{alertname="TristreamPutsFail", stream="s"}', value: 1 }
          - { labels: '{alertname="TristreamWritesThrottled", stream="s"}', value: 1 }
          - { labels: '{alertname="TristreamReadsThrottled", stream="s"}', value: 1 }
          - { labels: '{alertname="TristreamRecordsMisrouted", stream="s"}', value: 1 }
          - { labels: '{alertname="TristreamGroupBehind", stream="s", group="g"}', value: 1 }
          - { labels: '{alertname="TristreamDeliveryBehind", delivery="d"}', value: 1 }
          - { labels: '{alertname="TristreamDeliveryHeldUp", delivery="d"}', value: 1 }
          - { labels: '{alertname="TristreamDeliveryGivesUp", delivery="d"}', value: 1 }
          - { labels: '{alertname="TristreamTriggerBehind", stream="s", trigger="t"}', value: 1 }
          - { labels: '{alertname="TristreamTriggerGivesUp", stream="s", trigger="t"}', value: 1 }
          - { labels: '{alertname="TristreamApplicationHeldUp", application="q"}', value: 1 }
          - { labels: '{alertname="TristreamShardLimitNear"}', value: 1 }
