# Prometheus rules. Alerts about one node expect a node label on the agents' targets.
groups:
  - name: gleaner
    rules:
      - alert: GleanerNotEnforcing
        expr: gleaner_agent_condition{type="Enforcing"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.node }} cannot limit reclaimed pods.
          description: Services there may feel them. `kubectl gleaner explain node/NAME` has the error, and `kubectl gleaner drain` removes the pods.
      - alert: GleanerNotProtecting
        expr: gleaner_agent_protection{resource=~"Disk|PageCache|Network", state="Unavailable"} == 1 and on (node) gleaner_agent_reclaimed_pods > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} cannot protect services' {{ $labels.resource }} from its reclaimed pods.
          description: "`kubectl gleaner doctor` gives the cause. To do without, turn it off under protect in the policy."
      - alert: GleanerEvictionsRefused
        expr: sum by (node) (increase(gleaner_agent_evictions_total{result="refused"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} cannot evict reclaimed pods.
          description: The pods' EvictionRefused events say why. A PodDisruptionBudget is the usual cause.
      - alert: GleanerKilledPods
        expr: sum by (node) (increase(gleaner_agent_evictions_total{reason="KilledForMemory", result="done"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Memory on {{ $labels.node }} ran out faster than pods could be evicted.
          description: If it recurs, lower memoryEvictPercent or raise reservedResourceForAllocate.
      - alert: GleanerEvictingOften
        expr: sum by (node) (increase(gleaner_agent_evictions_total{result="done"}[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has evicted more than 10 reclaimed pods in an hour."
          description: It offers more than it can spare. Lower riskPercent or raise reservedResourceForReport.
      - alert: GleanerCgroupDrift
        expr: increase(gleaner_agent_drift_repaired_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.node }} keeps overwriting the limits of reclaimed pods.
          description: Look for another agent that manages cgroups there.
      - alert: GleanerNotMeasured
        expr: gleaner_agent_condition{type="Measured"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} cannot measure CPU or memory, and so does not offer it.
          description: "`kubectl gleaner explain node/NAME` has the error."
      - alert: GleanerAgentNotReporting
        expr: changes(gleaner_agent_last_report_timestamp_seconds[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} runs, but cannot write its NodeHeadroom.
          description: The node takes no new reclaimed pods. The agent's log has the error.
      - alert: GleanerReportsOutdated
        expr: max(gleaner_scheduler_reports{state="outdated"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes with an outdated report: {{ $value }}."
          description: Their agents may be down, and then nothing adjusts the limits of reclaimed pods there. `kubectl gleaner doctor` names them.
      - alert: GleanerPolicyRefused
        expr: count(gleaner_agent_condition{type="PolicyValid"} == 0) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Agents that refuse the ReclaimPolicy and keep their last good settings: {{ $value }}."
          description: The PolicyValid condition of their NodeHeadrooms names the field.
      - alert: GleanerNothingLent
        expr: sum(gleaner_scheduler_waiting_pods) > 0 and sum(gleaner_scheduler_reports{state="lending"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Reclaimed pods are waiting, and no node is lending.
          description: "`kubectl gleaner top` shows why not. The policy may be paused, or still in a dry run."
      - alert: GleanerSchedulerDown
        expr: absent(gleaner_scheduler_waiting_pods)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Gleaner scheduler can be scraped.
          description: While it is down, pods that name it stay Pending.
      - alert: GleanerControllerDown
        expr: absent(gleaner_controller_boosts_ended_total)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Gleaner controller can be scraped.
          description: While it is down, pods that opt in are refused, and startup boosts do not end.
      - alert: GleanerWebhookErrors
        expr: sum by (webhook) (rate(gleaner_controller_admissions_total{result="error"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Gleaner's {{ $labels.webhook }} webhook keeps failing.
          description: The controller's log has the error.
      - alert: GleanerBoostsOverdue
        expr: sum(gleaner_controller_boosts_overdue) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pods that keep a startup boost that should have ended: {{ $value }}."
          description: Find them by the label gleaner.dev/boosted, and read their events.
