# Run with: promtool test rules monitoring/alerts.test.yml
#
# Each test has instances that must fire and instances that must not, and lists every alert that fires.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: OmsDown
    interval: 1m
    input_series:
      - {series: 'up{job="oms-engine",instance="bad"}', values: 1 0x10}
      - {series: 'up{job="oms-engine",instance="restarted"}', values: 1x3 0 0 1x5}
      - {series: 'up{job="other",instance="foreign"}', values: 0x10}
    promql_expr_test:
      - eval_time: 5m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsDown",alertstate="firing",severity="critical",job="oms-engine",instance="bad"}', value: 1}
  - name: OmsNotReady
    interval: 1m
    input_series:
      - {series: 'oms_ready{instance="bad"}', values: 0x10}
      - {series: 'oms_ready{instance="rebalancing"}', values: 1x4 0x2 1x3}
    promql_expr_test:
      - eval_time: 7m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsNotReady",alertstate="firing",severity="critical",instance="bad"}', value: 1}
  - name: OmsStalled
    interval: 1m
    input_series:
      - {series: 'oms_waiting_seconds{instance="bad",reason="open_transaction"}', values: 0 5 65 125 0}
      - {series: 'oms_waiting_seconds{instance="bad",reason="broker"}', values: 0x4}
      - {series: 'oms_waiting_seconds{instance="election",reason="fetch"}', values: 0 0 20 0 0}
    promql_expr_test:
      - eval_time: 1m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 2m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsStalled",alertstate="firing",severity="critical",instance="bad",reason="open_transaction"}', value: 1}
      - eval_time: 4m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
  - name: OmsRecordsAtRisk
    interval: 1m
    input_series:
      - {series: 'oms_errors_total{instance="at-once",kind="skipped_offset"}', values: 55x30}
      - {series: 'process_start_time_seconds{instance="at-once"}', values: 0x30}
      - {series: 'oms_errors_total{instance="later",kind="failed"}', values: 0x14 3x15}
      - {series: 'process_start_time_seconds{instance="later"}', values: 0x30}
      - {series: 'oms_errors_total{instance="good",kind="failed"}', values: 0x30}
      - {series: 'oms_errors_total{instance="good",kind="disconnect"}', values: 1+1x30}
      - {series: 'process_start_time_seconds{instance="good"}', values: 0x30}
    promql_expr_test:
      - eval_time: 2m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsRecordsAtRisk",alertstate="firing",severity="critical",instance="at-once",kind="skipped_offset"}', value: 1}
      - eval_time: 16m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsRecordsAtRisk",alertstate="firing",severity="critical",instance="later",kind="failed"}', value: 1}
      - eval_time: 28m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
  - name: OmsBreakerOpen
    interval: 1m
    input_series:
      - {series: 'oms_breakers_open{instance="bad"}', values: 1x5}
      - {series: 'oms_breakers_open{instance="brief"}', values: 0x2 1 1 0}
    promql_expr_test:
      - eval_time: 4m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsBreakerOpen",alertstate="firing",severity="critical",instance="bad"}', value: 1}
  - name: OmsStuck
    interval: 1m
    input_series:
      - {series: 'oms_consumer_lag_records{instance="bad"}', values: 5000x15}
      - {series: 'oms_commit_latency_seconds_count{instance="bad"}', values: 70x15}
      - {series: 'oms_consumer_lag_records{instance="routing"}', values: 5000x15}
      - {series: 'oms_commit_latency_seconds_count{instance="routing"}', values: 0+10x15}
      - {series: 'oms_consumer_lag_records{instance="consuming"}', values: 5000x15}
      - {series: 'oms_records_consumed_total{instance="consuming"}', values: 0+10x15}
      - {series: 'oms_consumer_lag_records{instance="idle"}', values: 0x15}
    promql_expr_test:
      - eval_time: 12m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsStuck",alertstate="firing",severity="critical",instance="bad"}', value: 1}
  - name: OmsLagGrowing
    interval: 1m
    input_series:
      - {series: 'oms_consumer_lag_records{instance="bad"}', values: 200000+1000x20}
      - {series: 'oms_records_consumed_total{instance="bad"}', values: 0+10x20}
      - {series: 'oms_consumer_lag_records{instance="catching-up"}', values: 900000-1000x20}
      - {series: 'oms_records_consumed_total{instance="catching-up"}', values: 0+10x20}
      - {series: 'oms_consumer_lag_records{instance="small"}', values: 0+10x20}
    promql_expr_test:
      - eval_time: 15m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsLagGrowing",alertstate="firing",severity="warning",instance="bad"}', value: 1}
  - name: OmsShardRestarted
    interval: 1m
    input_series:
      - {series: 'oms_shard_restarts_total{instance="at-once"}', values: 1x30}
      - {series: 'process_start_time_seconds{instance="at-once"}', values: 0x30}
      - {series: 'oms_shard_restarts_total{instance="later"}', values: 0x14 1x15}
      - {series: 'oms_shard_restarts_total{instance="good"}', values: 0x30}
      - {series: 'process_start_time_seconds{instance="good"}', values: 0x30}
    promql_expr_test:
      - eval_time: 2m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsShardRestarted",alertstate="firing",severity="warning",instance="at-once"}', value: 1}
      - eval_time: 16m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsShardRestarted",alertstate="firing",severity="warning",instance="later"}', value: 1}
      - eval_time: 28m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
  - name: OmsDeadLetters
    interval: 1m
    input_series:
      - {series: 'oms_records_dead_lettered_total{instance="bad"}', values: 0+20x10}
      - {series: 'oms_records_routed_total{instance="bad"}', values: 0+1000x10}
      - {series: 'oms_records_dead_lettered_total{instance="few"}', values: 0+5x10}
      - {series: 'oms_records_routed_total{instance="few"}', values: 0+1000x10}
      - {series: 'oms_records_dead_lettered_total{instance="idle"}', values: 9x10}
      - {series: 'oms_records_routed_total{instance="idle"}', values: 0x10}
    promql_expr_test:
      - eval_time: 9m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsDeadLetters",alertstate="firing",severity="warning",instance="bad"}', value: 1}
  - name: OmsTransactionsAborting
    interval: 1m
    input_series:
      - {series: 'oms_transactions_total{instance="bad",outcome="aborted"}', values: 0+10x20}
      - {series: 'oms_transactions_total{instance="good",outcome="aborted"}', values: 0+1x20}
      - {series: 'oms_transactions_total{instance="good",outcome="committed"}', values: 0+600x20}
    promql_expr_test:
      - eval_time: 15m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsTransactionsAborting",alertstate="firing",severity="warning",instance="bad",outcome="aborted"}', value: 1}
  - name: OmsThrottled
    interval: 1m
    input_series:
      - {series: 'oms_throttle_seconds_total{instance="bad"}', values: 0+30x20}
      - {series: 'oms_throttle_seconds_total{instance="good"}', values: 0+1x20}
    promql_expr_test:
      - eval_time: 15m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="OmsThrottled",alertstate="firing",severity="warning",instance="bad"}', value: 1}
