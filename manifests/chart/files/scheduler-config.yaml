# Gleaner's scheduler, as a second scheduler. docs/reference/scheduler.md explains each part.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceNamespace: gleaner-system
  resourceName: gleaner-scheduler
clientConnection:
  # Batch comes in bursts, and the default would bind 50 pods a second.
  qps: 500
  burst: 1000
# It is on by default, and takes a stack trace each time that a goroutine waits.
enableContentionProfiling: false
profiles:
  - schedulerName: gleaner
    # Stop at this share of the nodes, or at 100, that fit. kube-scheduler goes as low only in the largest clusters.
    percentageOfNodesToScore: 5
    plugins:
      multiPoint:
        enabled:
          - name: Gang
          - name: Headroom
            weight: 2
          - name: HeadroomPreemption
          - name: FairShare
        disabled:
          - name: DefaultPreemption
      # Headroom scores in its place, online pods too.
      preScore:
        disabled:
          - name: NodeResourcesFit
      score:
        disabled:
          - name: NodeResourcesFit
    pluginConfig:
      - name: Headroom
        args:
          maxReportAge: 3m
          scoringStrategy:
            type: LeastAllocated
            resources:
              - {name: cpu, weight: 1}
              - {name: memory, weight: 1}
      - name: HeadroomPreemption
        args:
          victimOrder: [Priority, CPURequest, StartTime, Name]
      # No node lists the lent resources.
      - name: NodeResourcesFit
        args:
          ignoredResourceGroups: [gleaner.dev]
      # Default spreading would turn off the batching of pods that are alike. A pod's own constraints still apply.
      - name: PodTopologySpread
        args:
          defaultingType: List
