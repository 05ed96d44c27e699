# Alert rules for one cluster. With several in one Prometheus, add your label for it to each `by`.
groups:
  - name: tristream
    rules:
      - alert: TristreamUnreachable
        expr: absent(tristream_build_info)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No Tristream process can be scraped."
      - alert: TristreamNodeDown
        expr: min by (zone, node) (tristream_cluster_node_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} in zone {{ $labels.zone }} does not answer; its shards have two copies. Restart or replace it."
      - alert: TristreamShardsWithoutLeader
        expr: max(tristream_cluster_leaderless_shards) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} shards can be neither written nor read. Bring back a majority of the zones."
      - alert: TristreamShardLimitNear
        expr: max(tristream_cluster_open_shards / tristream_cluster_shard_limit) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 90% of the shard limit is in use, and streams soon cannot grow. Raise --shard-limit."
      - alert: TristreamNodeNotReady
        expr: tristream_node_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is up but not ready. It lacks a majority or disk space, or is still catching up."
      - alert: TristreamReplicasBehind
        expr: tristream_node_replicas_behind > 0 and delta(tristream_node_replicas_behind[15m]) >= 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} replicas that are behind, and none has caught up lately."
      - alert: TristreamElectionsRepeat
        expr: changes(tristream_node_elections_won_total[15m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps taking over shards. Look for a bad network or a node that restarts."
      - alert: TristreamSyncsSlow
        expr: histogram_quantile(0.99, rate(tristream_node_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "On {{ $labels.instance }}, one sync in a hundred takes over 250 ms. Its disk is failing or overloaded."
      - alert: TristreamDiskFillsUp
        expr: predict_linear(tristream_node_disk_available_bytes[1h], 4 * 3600) < 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within four hours. Lower retention, or add a node."
      - alert: TristreamDiskFull
        expr: tristream_node_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, and puts to its shards are refused."
      - alert: TristreamDiskDamaged
        expr: increase(tristream_node_repaired_entries_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has repaired damaged entries from its peers. Check its disk."
      - alert: TristreamRequestsFail
        expr: sum by (api) (rate(tristream_api_faults_total[5m])) / sum by (api) (rate(tristream_api_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of {{ $labels.api }} requests fail through no fault of their callers. The logs say why."
      - alert: TristreamPutsFail
        expr: sum by (stream) (rate(tristream_call_failed_records_total[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Records for stream {{ $labels.stream }} are not being stored. The logs say why."
      - alert: TristreamWritesThrottled
        expr: sum by (stream) (rate(tristream_stream_throttled_records_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Stream {{ $labels.stream }} is over its write limit. Add shards, or look for a hot key."
      - alert: TristreamReadsThrottled
        expr: sum by (stream) (rate(tristream_stream_throttled_reads_total[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Stream {{ $labels.stream }} is over its read limit. Poll less often, or use a group or a registered consumer."
      - alert: TristreamRecordsMisrouted
        expr: sum by (stream) (increase(tristream_stream_misrouted_records_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Aggregates in stream {{ $labels.stream }} hold records of other shards, which the KCL drops. Fix the producer."
      - alert: TristreamGroupBehind
        expr: max by (stream, group) (max_over_time(tristream_group_lag_seconds[2m])) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is over 15 minutes behind on stream {{ $labels.stream }}."
      - alert: TristreamDeliveryBehind
        expr: max by (delivery) (max_over_time(tristream_delivery_step_lag_seconds[2m])) > 1800
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Delivery stream {{ $labels.delivery }} is over 30 minutes behind."
      - alert: TristreamDeliveryHeldUp
        expr: sum by (delivery) (rate(tristream_delivery_retries_total[2m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Delivery stream {{ $labels.delivery }} keeps failing. `tristream delivery describe` says why."
      - alert: TristreamDeliveryGivesUp
        expr: sum by (delivery) (increase(tristream_delivery_failed_records_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Delivery stream {{ $labels.delivery }} has sent records to its error output."
      - alert: TristreamTriggerBehind
        expr: max by (stream, trigger) (max_over_time(tristream_trigger_lag_seconds[2m])) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Trigger {{ $labels.trigger }} is over 15 minutes behind on stream {{ $labels.stream }}."
      - alert: TristreamTriggerGivesUp
        expr: sum by (stream, trigger) (increase(tristream_trigger_failed_records_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Trigger {{ $labels.trigger }} has given up on records of stream {{ $labels.stream }}."
      - alert: TristreamApplicationHeldUp
        expr: max by (application) (tristream_application_held_up) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "SQL application {{ $labels.application }} has a problem or no worker. `tristream sql app describe` says which."
