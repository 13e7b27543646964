# Alerts for oms-engine. OmsDown expects the scrape job to be named oms-engine.
groups:
  - name: oms-engine
    rules:
      - alert: OmsDown
        expr: up{job="oms-engine"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes. Read its last log lines."
      - alert: OmsNotReady
        expr: oms_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has shards that are not connected and placed. Check the brokers and the consumer group."
      - alert: OmsStalled
        expr: oms_waiting_seconds > 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has waited for over a minute ({{ $labels.reason }}). Its /readyz and its log name the place and the remedy."
      # increase() misses what a process counted before its first scrape.
      - alert: OmsRecordsAtRisk
        expr: >-
          increase(oms_errors_total{kind=~"failed|unknown|sequence_gap|skipped_offset"}[10m]) > 0
          or oms_errors_total{kind=~"failed|unknown|sequence_gap|skipped_offset"} > 0
          and on (job, instance) time() - process_start_time_seconds < 600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} counts records as {{ $labels.kind }}. Its log names the partitions."
      - alert: OmsBreakerOpen
        expr: oms_breakers_open > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has paused routing because its processor keeps failing. Check what the processor depends on."
      - alert: OmsStuck
        expr: oms_consumer_lag_records > 1000 unless (rate(oms_records_consumed_total[5m]) > 0 or rate(oms_commit_latency_seconds_count[5m]) > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has records to read and makes no progress."
      - alert: OmsLagGrowing
        expr: oms_consumer_lag_records > 100000 and deriv(oms_consumer_lag_records[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is falling behind its input. Add cores or processes."
      - alert: OmsShardRestarted
        expr: >-
          increase(oms_shard_restarts_total[10m]) > 0
          or oms_shard_restarts_total > 0 and on (job, instance) time() - process_start_time_seconds < 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} replaced a shard. Find what blocks the processor."
      - alert: OmsDeadLetters
        expr: rate(oms_records_dead_lettered_total[5m]) > 0.01 * rate(oms_records_routed_total[5m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sends over 1% of its records to the error topic. Their headers say why."
      - alert: OmsTransactionsAborting
        expr: rate(oms_transactions_total{outcome="aborted"}[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps aborting transactions. Look for rebalances and slow brokers."
      - alert: OmsThrottled
        expr: rate(oms_throttle_seconds_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is held back by a broker's quota."
