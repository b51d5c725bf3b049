# For "promtool test rules". Instance "bad" must fire every alert, and "good" none.
rule_files: [../../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'lastcall_registry_self_preservation{instance="bad"}', values: 1x10}
      - {series: 'lastcall_registry_self_preservation{instance="good"}', values: 0x9 1}
      - {series: 'lastcall_registry_store_failing{instance="bad"}', values: 1x10}
      - {series: 'lastcall_registry_store_failing{instance="good"}', values: 0x10}
      - {series: 'lastcall_registry_member_up{instance="bad",member="down"}', values: 0x10}
      - {series: 'lastcall_registry_member_up{instance="bad",member="slow"}', values: 1x10}
      - {series: 'lastcall_registry_member_up{instance="good",member="quick"}', values: 1x10}
      - {series: 'lastcall_registry_replication_lag_seconds{instance="bad",member="down"}', values: 60x10}
      - {series: 'lastcall_registry_replication_lag_seconds{instance="bad",member="slow"}', values: 9x10}
      - {series: 'lastcall_registry_replication_lag_seconds{instance="good",member="quick"}', values: 1x10}
      - {series: 'lastcall_registry_instances{instance="bad",status="UP"}', values: 80x10}
      - {series: 'lastcall_registry_instances{instance="bad",status="DOWN"}', values: 15x10}
      - {series: 'lastcall_registry_instances{instance="good",status="UP"}', values: 80x10}
      - {series: 'lastcall_registry_max_instances{instance="bad"}', values: 100x10}
      - {series: 'lastcall_registry_max_instances{instance="good"}', values: 100x10}
      - {series: 'lastcall_registry_evictions_total{instance="bad",cause="expired"}', values: 0+1x10}
      - {series: 'lastcall_registry_evictions_total{instance="good",cause="expired"}', values: 50x9 51}
      - {series: 'lastcall_registry_evictions_total{instance="good",cause="operator"}', values: 0+1x10}
      - {series: 'lastcall_registry_evictions_total{instance="good",cause="other-member"}', values: 0+1x10}
      - {series: 'lastcall_discovery_staleness_seconds{instance="bad"}', values: 0+60x10}
      - {series: 'lastcall_discovery_staleness_seconds{instance="good"}', values: 30x10}
      - {series: 'lastcall_pool_blocked_submitters{instance="bad"}', values: 3x10}
      - {series: 'lastcall_pool_blocked_submitters{instance="good"}', values: 0x9 3}
      - {series: 'lastcall_scheduler_runs_total{instance="bad",outcome="failed"}', values: 0+1x10}
      - {series: 'lastcall_scheduler_runs_total{instance="good",outcome="succeeded"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{instance="bad",alertname="RegistrySelfPreservation"}', value: 1}
          - {labels: '{instance="bad",alertname="RegistryStoreFailing"}', value: 1}
          - {labels: '{instance="bad",alertname="RegistryMemberUnreachable"}', value: 1}
          - {labels: '{instance="bad",alertname="RegistryReplicationLag"}', value: 1}
          - {labels: '{instance="bad",alertname="RegistryNearlyFull"}', value: 1}
          - {labels: '{instance="bad",alertname="InstancesDyingWithoutDeregistering"}', value: 1}
          - {labels: '{instance="bad",alertname="DiscoveryStale"}', value: 1}
          - {labels: '{instance="bad",alertname="PoolSaturated"}', value: 1}
          - {labels: '{instance="bad",alertname="ScheduledJobFailing"}', value: 1}
