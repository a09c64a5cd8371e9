# For `promtool test rules`. Each case lists every alert that fires, so a rule that fires needlessly fails too.
rule_files: [../../../manifests/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster with passing trouble
    interval: 1m
    input_series:
      - &scheduler {series: gleaner_scheduler_waiting_pods, values: 7x120}
      - &controller {series: 'gleaner_controller_boosts_ended_total{reason="ready"}', values: 0+1x120}
      - {series: 'gleaner_scheduler_reports{state="lending"}', values: 3x120}
      - {series: 'gleaner_scheduler_reports{state="outdated"}', values: 0x20 1x5 0x95}
      - {series: 'gleaner_agent_condition{node="a", type="Lending"}', values: 0x120}
      - {series: 'gleaner_agent_condition{node="a", type="Enforcing"}', values: 1x20 0x2 1x98}
      - {series: 'gleaner_agent_condition{node="a", type="Measured"}', values: 0x2 1x118}
      - {series: 'gleaner_agent_condition{node="a", type="PolicyValid"}', values: 1x120}
      - {series: 'gleaner_agent_last_report_timestamp_seconds{node="a"}', values: 0+60x120}
      - {series: 'gleaner_agent_drift_repaired_total{node="a"}', values: 0x20 40x100}
      - {series: 'gleaner_agent_evictions_total{node="a", reason="EvictedForMemory", result="done"}', values: 0x20 3x100}
      - {series: 'gleaner_agent_evictions_total{node="a", reason="EvictedForMemory", result="refused"}', values: 0x20 1x100}
      - {series: 'gleaner_controller_admissions_total{webhook="pods", result="refused"}', values: 0+5x120}
      - {series: 'gleaner_controller_admissions_total{webhook="pods", result="error"}', values: 0x20 2x100}
      - {series: gleaner_controller_boosts_overdue, values: 0x20 1x3 0x97}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: nodes in trouble
    interval: 1m
    input_series:
      - *scheduler
      - *controller
      - {series: 'gleaner_agent_condition{node="unenforced", type="Enforcing"}', values: 0x60}
      - {series: 'gleaner_agent_protection{node="open", resource="Network", state="Unavailable"}', values: 1x60}
      - {series: 'gleaner_agent_reclaimed_pods{node="open", mode="Pool"}', values: 2x60}
      - {series: 'gleaner_agent_protection{node="empty", resource="Network", state="Unavailable"}', values: 1x60}
      - {series: 'gleaner_agent_reclaimed_pods{node="empty", mode="Pool"}', values: 0x60}
      - {series: 'gleaner_agent_condition{node="unmeasured", type="Measured"}', values: 0x60}
      - {series: 'gleaner_agent_evictions_total{node="blocked", reason="EvictedForMemory", result="refused"}', values: 0+1x60}
      - {series: 'gleaner_agent_evictions_total{node="killing", reason="KilledForMemory", result="done"}', values: 0x55 1x5}
      - {series: 'gleaner_agent_evictions_total{node="churning", reason="EvictedForMemory", result="done"}', values: 0x30 6x30}
      - {series: 'gleaner_agent_evictions_total{node="churning", reason="EvictedForSuppression", result="done"}', values: 0x30 6x30}
      - {series: 'gleaner_agent_drift_repaired_total{node="contested"}', values: 0+1x60}
      - {series: 'gleaner_agent_last_report_timestamp_seconds{node="silent"}', values: 0+60x40 2400x20}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {value: 1, labels: '{alertname="GleanerNotEnforcing", node="unenforced"}'}
          - {value: 1, labels: '{alertname="GleanerNotProtecting", node="open"}'}
          - {value: 1, labels: '{alertname="GleanerNotMeasured", node="unmeasured"}'}
          - {value: 1, labels: '{alertname="GleanerEvictionsRefused", node="blocked"}'}
          - {value: 1, labels: '{alertname="GleanerKilledPods", node="killing"}'}
          - {value: 1, labels: '{alertname="GleanerEvictingOften", node="churning"}'}
          - {value: 1, labels: '{alertname="GleanerCgroupDrift", node="contested"}'}
          - {value: 1, labels: '{alertname="GleanerAgentNotReporting", node="silent"}'}

  - name: trouble in the whole cluster fires once, however many report it
    interval: 1m
    input_series:
      - *scheduler
      - *controller
      - {series: 'gleaner_scheduler_reports{instance="leader", state="lending"}', values: 0x60}
      - {series: 'gleaner_scheduler_reports{instance="leader", state="outdated"}', values: 2x60}
      - {series: 'gleaner_scheduler_reports{instance="standby", state="outdated"}', values: 2x60}
      - {series: 'gleaner_agent_condition{node="a", type="PolicyValid"}', values: 0x60}
      - {series: 'gleaner_agent_condition{node="b", type="PolicyValid"}', values: 0x60}
      - {series: 'gleaner_controller_admissions_total{webhook="pods", result="error"}', values: 0+1x60}
      - {series: gleaner_controller_boosts_overdue, values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {value: 1, labels: '{alertname="GleanerReportsOutdated"}'}
          - {value: 1, labels: '{alertname="GleanerPolicyRefused"}'}
          - {value: 1, labels: '{alertname="GleanerNothingLent"}'}
          - {value: 1, labels: '{alertname="GleanerWebhookErrors"}'}
          - {value: 1, labels: '{alertname="GleanerBoostsOverdue"}'}

  - name: the scheduler and the controller go away
    interval: 1m
    input_series:
      - {series: gleaner_scheduler_waiting_pods, values: 0x10 stale}
      - {series: 'gleaner_controller_boosts_ended_total{reason="ready"}', values: 0x10 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 15m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{alertname="GleanerSchedulerDown"}'}
          - {value: 1, labels: '{alertname="GleanerControllerDown"}'}
