# Generated from manifests/chart by `make manifests`. On a new cluster, apply manifests/crds/ first.
---
# Source: gleaner/templates/priority-classes.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gleaner-reclaimed
  labels:
    app.kubernetes.io/name: gleaner
value: -1000
preemptionPolicy: PreemptLowerPriority
description: For pods that run on lent resources. Any online pod can preempt them.

---
# Source: gleaner/templates/priority-classes.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gleaner-reclaimed-nonpreempting
  labels:
    app.kubernetes.io/name: gleaner
value: -1000
preemptionPolicy: Never
description: For pods that run on lent resources. Any online pod can preempt them.

---
# Source: gleaner/templates/priority-classes.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gleaner-reclaimed-high
  labels:
    app.kubernetes.io/name: gleaner
value: -100
preemptionPolicy: PreemptLowerPriority
description: For pods that run on lent resources. Any online pod can preempt them.

---
# Source: gleaner/templates/priority-classes.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gleaner-reclaimed-high-nonpreempting
  labels:
    app.kubernetes.io/name: gleaner
value: -100
preemptionPolicy: Never
description: For pods that run on lent resources. Any online pod can preempt them.

---
# Source: gleaner/templates/priority-classes.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gleaner-reclaimed-low
  labels:
    app.kubernetes.io/name: gleaner
value: -10000
preemptionPolicy: PreemptLowerPriority
description: For pods that run on lent resources. Any online pod can preempt them.

---
# Source: gleaner/templates/priority-classes.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gleaner-reclaimed-low-nonpreempting
  labels:
    app.kubernetes.io/name: gleaner
value: -10000
preemptionPolicy: Never
description: For pods that run on lent resources. Any online pod can preempt them.

---
# Source: gleaner/templates/priority-classes.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
value: 1000000000
preemptionPolicy: Never
description: For Gleaner's scheduler and controller, which wait for room and take none from a service.

---
# Source: gleaner/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    # The agent mounts the node's cgroup tree.
    pod-security.kubernetes.io/enforce: privileged

---
# Source: gleaner/templates/platforms.yaml
# GKE refuses pods of these classes outside kube-system, unless a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gleaner-critical-pods
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

---
# Source: gleaner/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gleaner-controller
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gleaner
      app.kubernetes.io/component: controller

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gleaner-scheduler
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gleaner
      app.kubernetes.io/component: scheduler

---
# Source: gleaner/templates/agent.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gleaner-agent
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: agent

---
# Source: gleaner/templates/controller.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gleaner-controller
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gleaner-scheduler
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler

---
# Source: gleaner/templates/certificate.yaml
apiVersion: v1
kind: Secret
metadata:
  name: gleaner-webhook-cert
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner

---
# Source: gleaner/templates/controller.yaml
# The controller fills this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gleaner-team-totals
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller

---
# Source: gleaner/templates/controller.yaml
# The controller fills this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gleaner-workload-sizes
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: gleaner-scheduler
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    clientConnection:
      burst: 1000
      qps: 500
    enableContentionProfiling: false
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceName: gleaner-scheduler
      resourceNamespace: gleaner-system
    profiles:
    - percentageOfNodesToScore: 5
      pluginConfig:
      - args:
          maxReportAge: 3m
          scoringStrategy:
            resources:
            - name: cpu
              weight: 1
            - name: memory
              weight: 1
            type: LeastAllocated
        name: Headroom
      - args:
          victimOrder:
          - Priority
          - CPURequest
          - StartTime
          - Name
        name: HeadroomPreemption
      - args:
          ignoredResourceGroups:
          - gleaner.dev
        name: NodeResourcesFit
      - args:
          defaultingType: List
        name: PodTopologySpread
      plugins:
        multiPoint:
          disabled:
          - name: DefaultPreemption
          enabled:
          - name: Gang
          - name: Headroom
            weight: 2
          - name: HeadroomPreemption
          - name: FairShare
        preScore:
          disabled:
          - name: NodeResourcesFit
        score:
          disabled:
          - name: NodeResourcesFit
      schedulerName: gleaner

---
# Source: gleaner/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodeheadrooms.gleaner.dev
spec:
  group: gleaner.dev
  names:
    categories:
    - gleaner
    kind: NodeHeadroom
    listKind: NodeHeadroomList
    plural: nodeheadrooms
    singular: nodeheadroom
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Lending")].reason
      name: State
      type: string
    - jsonPath: .status.offered.cpu
      name: CPU
      type: string
    - jsonPath: .status.offered.memory
      name: Memory
      type: string
    - jsonPath: .status.cpuBudget
      name: CPU-Budget
      type: string
    - jsonPath: .status.isolationMode
      name: Mode
      type: string
    - jsonPath: .status.nodePool
      name: Pool
      priority: 1
      type: string
    - jsonPath: .status.updateTime
      name: Reported
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodeHeadroom is one node's report of what it can lend. It is
          named after its Node, and written by that node's agent.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: Status is the report.
            properties:
              agentVersion:
                description: AgentVersion is the version of the agent that wrote the
                  report.
                type: string
              cgroupDriver:
                description: CgroupDriver is systemd or cgroupfs.
                type: string
              cgroupVersion:
                description: CgroupVersion is 1 or 2.
                format: int32
                type: integer
              conditions:
                description: |-
                  Conditions holds Lending, which must be True for the scheduler to admit a pod,
                  and Measured, Enforcing and PolicyValid, which say what is wrong.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              cpu:
                description: CPU shows how the CPU offer was reached.
                properties:
                  boosted:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Boosted is the part of onlineForecast that is held
                      for pods with a startup boost.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  budget:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      Budget is what reclaimed pods may use: ceiling − onlineUse − reservedResourceForAllocate, or its floor.
                      For CPU it is what the agent has held them to, averaged over a few seconds.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  capacity:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Capacity is the node's capacity.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  ceiling:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      Ceiling is the most that online and reclaimed use may add up to: capacity × cpuSuppressPercent
                      or memoryEvictLowerPercent, and less where the node's reservations require it.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  headroom:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Headroom is the same, with onlineForecast in place
                      of onlineUse.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  keptCache:
                    anyOf:
                    - type: integer
                    - type: string
                    description: KeptCache is the part of onlineForecast that is inactive
                      page cache which cacheLendPercent does not lend.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  newPods:
                    anyOf:
                    - type: integer
                    - type: string
                    description: NewPods is the part of onlineForecast that is there
                      only because some pods have not been watched for long.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  offer:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Offer is what the node offers while it is Lending,
                      and so what a dry run would offer.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  onlineExpected:
                    anyOf:
                    - type: integer
                    - type: string
                    description: OnlineExpected is the online CPU use that the coming
                      hours are expected to have. It is absent for memory.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  onlineForecast:
                    anyOf:
                    - type: integer
                    - type: string
                    description: OnlineForecast is the expected online peak over the
                      next hour.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  onlineUse:
                    anyOf:
                    - type: integer
                    - type: string
                    description: OnlineUse is what online pods and the system use
                      now.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  oversold:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Oversold is the headroom after overselling.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  reclaimedRequests:
                    anyOf:
                    - type: integer
                    - type: string
                    description: ReclaimedRequests sums the requests of the reclaimed
                      pods here.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  reclaimedUse:
                    anyOf:
                    - type: integer
                    - type: string
                    description: ReclaimedUse is what they use now.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  stretched:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Stretched is acceptedSlowdown × what onlineExpected
                      leaves, after overselling. The offer follows it in place of
                      oversold.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  systemUse:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'SystemUse is the system''s part of onlineUse: its
                      measured use, or capacity − allocatable if that is more.'
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                required:
                - boosted
                - budget
                - capacity
                - ceiling
                - headroom
                - keptCache
                - newPods
                - offer
                - onlineForecast
                - onlineUse
                - oversold
                - reclaimedRequests
                - reclaimedUse
                - systemUse
                type: object
              cpuBudget:
                anyOf:
                - type: integer
                - type: string
                description: CPUBudget is the recent low of cpu.budget, the CPU that
                  the agent holds reclaimed pods to. The scheduler goes by this one.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              firmCPU:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  FirmCPU is the part of the offered cpu that the forecast peak leaves. It is all that may be promised
                  to pods that state a suppression tolerance. Absent, all of the offer is firm.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              isolationMode:
                description: 'IsolationMode is where new reclaimed containers run:
                  Pool or InPlace.'
                enum:
                - Auto
                - Pool
                - InPlace
                type: string
              isolationReason:
                description: |-
                  IsolationReason is why the mode is InPlace: Configured, if the policy asks for that; NoNRI, if the container
                  runtime offers none; RuntimeIsCRIO, since CRI-O has no statistics for a container in the pool; or Tetragon,
                  whose policies would miss such a container.
                type: string
              maxSuppressionToleranceRate:
                description: MaxSuppressionToleranceRate caps every pod's suppression
                  tolerance. Absent means no cap.
                maxLength: 24
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
              memory:
                description: Memory shows how the memory offer was reached. It is
                  absent where memory cannot be measured.
                properties:
                  boosted:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Boosted is the part of onlineForecast that is held
                      for pods with a startup boost.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  budget:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      Budget is what reclaimed pods may use: ceiling − onlineUse − reservedResourceForAllocate, or its floor.
                      For CPU it is what the agent has held them to, averaged over a few seconds.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  capacity:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Capacity is the node's capacity.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  ceiling:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      Ceiling is the most that online and reclaimed use may add up to: capacity × cpuSuppressPercent
                      or memoryEvictLowerPercent, and less where the node's reservations require it.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  headroom:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Headroom is the same, with onlineForecast in place
                      of onlineUse.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  keptCache:
                    anyOf:
                    - type: integer
                    - type: string
                    description: KeptCache is the part of onlineForecast that is inactive
                      page cache which cacheLendPercent does not lend.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  newPods:
                    anyOf:
                    - type: integer
                    - type: string
                    description: NewPods is the part of onlineForecast that is there
                      only because some pods have not been watched for long.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  offer:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Offer is what the node offers while it is Lending,
                      and so what a dry run would offer.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  onlineExpected:
                    anyOf:
                    - type: integer
                    - type: string
                    description: OnlineExpected is the online CPU use that the coming
                      hours are expected to have. It is absent for memory.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  onlineForecast:
                    anyOf:
                    - type: integer
                    - type: string
                    description: OnlineForecast is the expected online peak over the
                      next hour.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  onlineUse:
                    anyOf:
                    - type: integer
                    - type: string
                    description: OnlineUse is what online pods and the system use
                      now.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  oversold:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Oversold is the headroom after overselling.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  reclaimedRequests:
                    anyOf:
                    - type: integer
                    - type: string
                    description: ReclaimedRequests sums the requests of the reclaimed
                      pods here.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  reclaimedUse:
                    anyOf:
                    - type: integer
                    - type: string
                    description: ReclaimedUse is what they use now.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  stretched:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Stretched is acceptedSlowdown × what onlineExpected
                      leaves, after overselling. The offer follows it in place of
                      oversold.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  systemUse:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'SystemUse is the system''s part of onlineUse: its
                      measured use, or capacity − allocatable if that is more.'
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                required:
                - boosted
                - budget
                - capacity
                - ceiling
                - headroom
                - keptCache
                - newPods
                - offer
                - onlineForecast
                - onlineUse
                - oversold
                - reclaimedRequests
                - reclaimedUse
                - systemUse
                type: object
              nodePool:
                description: NodePool is the node pool whose settings the node uses,
                  if any.
                type: string
              offered:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: |-
                  Offered is the cpu and memory that the scheduler may promise to reclaimed pods here, those already placed included.
                  A resource that is left out is not offered.
                type: object
              onlineRequests:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: |-
                  OnlineRequests sums the native requests of the online pods that this report knows.
                  The scheduler takes any excess over it off the offer.
                type: object
              overuse:
                description: Overuse lists the namespaces whose reclaimed pods here
                  hold most memory beyond what they are lent. That counts towards
                  a team's share.
                items:
                  description: Overuse is the memory that one namespace's reclaimed
                    pods hold beyond what they are lent.
                  properties:
                    memory:
                      anyOf:
                      - type: integer
                      - type: string
                      description: Memory is how much more they hold.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    namespace:
                      description: Namespace is the pods'.
                      type: string
                  required:
                  - memory
                  - namespace
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              podFormat:
                description: PodFormat is the newest form of reclaimed pod that the
                  agent can limit. A pod that requests nothing needs 2.
                format: int32
                type: integer
              policyGeneration:
                description: PolicyGeneration is the generation of the ReclaimPolicy
                  in force here.
                format: int64
                type: integer
              protections:
                description: Protections say, for each resource, whether services
                  are protected from reclaimed pods.
                items:
                  description: Protection says whether services are protected from
                    reclaimed pods' use of one resource.
                  properties:
                    heldPods:
                      description: HeldPods are the UIDs of the pods that a disk or
                        network limit holds back.
                      items:
                        description: |-
                          UID is a type that holds unique ID values, including UUIDs.  Because we
                          don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                          intent and helps make sure that UIDs and names do not get conflated.
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    message:
                      description: Message gives the figures, or the fix.
                      type: string
                    reason:
                      description: Reason is the cause of any state but Ready, in
                        one word.
                      type: string
                    resource:
                      description: Resource is CPU, Memory, Disk, PageCache or Network.
                      type: string
                    state:
                      description: |-
                        State is Limiting if reclaimed pods are held back, or lately were, and Ready if they would be.
                        It is Off by a setting, and Unavailable if the node cannot do it.
                      type: string
                  required:
                  - resource
                  - state
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - resource
                x-kubernetes-list-type: map
              runs:
                description: Runs say what the reclaimed pods that have lately ended
                  here used. The controller sizes their workloads' next pods by them.
                items:
                  description: Run is what one reclaimed pod used, in thousandths
                    of what it requested.
                  properties:
                    cpu:
                      description: CPU is its mean use. Time in which it was held
                        back counts as no less than it was lent.
                      format: int32
                      type: integer
                    ending:
                      description: Ending is absent for a whole run. It is Interrupted
                        for a part of one, and Outgrown for a pod that was ended for
                        its memory.
                      type: string
                    id:
                      description: ID tells the run from the node's others.
                      type: string
                    memory:
                      description: Memory is the most that it held.
                      format: int32
                      type: integer
                    namespace:
                      description: Namespace is the pod's.
                      type: string
                    workload:
                      description: Workload stands for the pod's workload.
                      type: string
                  required:
                  - cpu
                  - id
                  - memory
                  - namespace
                  - workload
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              services:
                description: Services sums up the online pods, for the controller
                  to tell whether an autoscaler could do without the node.
                properties:
                  otherPods:
                    description: OtherPods counts the other online pods, which take
                      pod slots too.
                    format: int32
                    type: integer
                  pinned:
                    description: Pinned says that one of them asks Karpenter not to
                      disrupt it.
                    type: boolean
                  pods:
                    description: Pods is how many there are.
                    format: int32
                    type: integer
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: Requests sums their native requests.
                    type: object
                required:
                - otherPods
                - pods
                type: object
              updateTime:
                description: UpdateTime is when the agent wrote the report, by the
                  node's clock.
                format: date-time
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}


---
# Source: gleaner/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: reclaimpolicies.gleaner.dev
spec:
  group: gleaner.dev
  names:
    categories:
    - gleaner
    kind: ReclaimPolicy
    listKind: ReclaimPolicyList
    plural: reclaimpolicies
    singular: reclaimpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.settings.enableReclaim
      name: Reclaim
      type: boolean
    - jsonPath: .spec.settings.dryRun
      name: Dry-Run
      type: boolean
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.updatedNodes
      name: Up-To-Date
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ReclaimPolicy says how much of each node may be lent to reclaimed pods, and when it is taken back.
          There is one, named "default". Without it the agents lend nothing.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec holds the switches, the cluster's settings and the node
              pools that differ from them.
            properties:
              admission:
                description: |-
                  Admission says what becomes of new pods that opt in. Convert, the default, makes them reclaimed pods.
                  Passthrough sends them, unconverted, to the default scheduler.
                enum:
                - Convert
                - Passthrough
                type: string
              adopt:
                description: Adopt has pods that did not opt in run on lent resources.
                  The first rule that matches a pod decides.
                items:
                  description: AdoptionRule picks workloads whose new pods become
                    reclaimed ones, where that is safe.
                  properties:
                    fallbackAfter:
                      description: FallbackAfter is how long an adopted pod may wait
                        before an ordinary one replaces it. Default 10m.
                      type: string
                      x-kubernetes-validations:
                      - message: must be at least 1s
                        rule: duration(self) >= duration('1s')
                    ignoreNodeLabels:
                      description: IgnoreNodeLabels are node labels on which an adopted
                        pod's selectors and affinities are dropped. They come back
                        in a fallback.
                      items:
                        maxLength: 317
                        type: string
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: set
                    name:
                      description: Name is the value of an adopted pod's label gleaner.dev/adopted-by.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    namespaceSelector:
                      description: NamespaceSelector picks the namespaces. It is required,
                        and an empty one means all.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
                                type: string
                              operator:
                                description: |-
                                  operator represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: |-
                                  values is an array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. This array is replaced during a strategic
                                  merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: |-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    ownerKinds:
                      description: OwnerKinds are those of a pod's owner, or of the
                        CronJob or Deployment above that. None names pods without
                        an owner. Default [Job].
                      items:
                        maxLength: 63
                        pattern: ^[A-Z][A-Za-z0-9]*$
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    percent:
                      description: Percent is how many of the matching workloads are
                        adopted. Raising it only adds to those. Default 100.
                      format: int32
                      maximum: 100
                      minimum: 0
                      type: integer
                    podSelector:
                      description: PodSelector picks pods by their labels. Absent
                        or empty means all.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
                                type: string
                              operator:
                                description: |-
                                  operator represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: |-
                                  values is an array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. This array is replaced during a strategic
                                  merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: |-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                  required:
                  - name
                  - namespaceSelector
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              allowUnconfined:
                description: |-
                  AllowUnconfined converts even pods that can escape their limits, such as privileged ones and those on the
                  host's network. By default they run as ordinary pods.
                type: boolean
              namespaceSelector:
                description: NamespaceSelector picks the namespaces that may run reclaimed
                  pods. Absent or empty means all.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              nodePools:
                description: NodePools override settings on some nodes. Of several
                  that match, the highest priority wins, then the first.
                items:
                  description: NodePool gives some nodes settings of their own.
                  properties:
                    name:
                      description: Name identifies the node pool in reports and messages.
                      maxLength: 253
                      minLength: 1
                      type: string
                    nodeSelector:
                      description: NodeSelector picks the node pool's nodes by label.
                        It must not be empty.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
                                type: string
                              operator:
                                description: |-
                                  operator represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: |-
                                  values is an array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. This array is replaced during a strategic
                                  merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: |-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    priority:
                      description: 'Priority decides between node pools that match
                        one node: the highest wins. Default 0.'
                      format: int32
                      type: integer
                    settings:
                      description: |-
                        Settings override spec.settings field by field, and resource lists key by key.
                        An explicit zero or false overrides.
                      properties:
                        cpuHeadroom:
                          description: CPUHeadroom tunes the CPU offer.
                          properties:
                            acceptedSlowdown:
                              description: |-
                                AcceptedSlowdown is how many times longer reclaimed pods may be expected to take, so that more CPU is offered.
                                Default "1.1".
                              maxLength: 24
                              pattern: ^[0-9]+(\.[0-9]+)?$
                              type: string
                              x-kubernetes-validations:
                              - message: must be at least 1
                                rule: double(self) >= 1.0
                            maxCapacityPercent:
                              description: MaxCapacityPercent caps the offer at this
                                share of the node's capacity. Default 100.
                              format: int32
                              maximum: 100
                              minimum: 0
                              type: integer
                            oversell:
                              description: Oversell offers more while unthrottled
                                reclaimed pods use little of their requests.
                              properties:
                                maxRate:
                                  description: MaxRate caps the factor by which CPU
                                    is oversold. The default, "1", never oversells.
                                  maxLength: 24
                                  pattern: ^[0-9]+(\.[0-9]+)?$
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be at least 1
                                    rule: double(self) >= 1.0
                                targetUtilizationPercent:
                                  description: |-
                                    TargetUtilizationPercent is the share of their requests below which reclaimed pods count as using little.
                                    The headroom is multiplied by this target divided by their utilization. Default 60.
                                  format: int32
                                  maximum: 100
                                  minimum: 0
                                  type: integer
                              type: object
                            riskPercent:
                              description: RiskPercent is the accepted chance that
                                the next hour's online peak beats the forecast. Default
                                "1".
                              maxLength: 24
                              pattern: ^[0-9]+(\.[0-9]+)?$
                              type: string
                              x-kubernetes-validations:
                              - message: must be above 0 and below 100
                                rule: double(self) > 0.0 && double(self) < 100.0
                          type: object
                        dryRun:
                          description: |-
                            DryRun reports what would be offered, and offers nothing. Reclaimed pods that already run are still
                            limited and evicted as usual. Default false.
                          type: boolean
                        enableReclaim:
                          description: |-
                            EnableReclaim lets the node offer resources. When false the offer is zero, and reclaimed pods
                            that already run are still suppressed and evicted as usual. Default false.
                          type: boolean
                        isolationMode:
                          description: |-
                            IsolationMode says where reclaimed containers run. Pool is an idle-priority cgroup of Gleaner's own, and
                            needs NRI: without it the node lends nothing. InPlace is the kubelet's cgroups. Auto, the default,
                            is Pool where it can be had, and InPlace elsewhere and under CRI-O.
                          enum:
                          - Auto
                          - Pool
                          - InPlace
                          type: string
                        memoryHeadroom:
                          description: MemoryHeadroom tunes the memory offer.
                          properties:
                            cacheLendPercent:
                              description: CacheLendPercent is how much of online
                                pods' inactive page cache the offer counts as free.
                                Default 50.
                              format: int32
                              maximum: 100
                              minimum: 0
                              type: integer
                            maxCapacityPercent:
                              description: MaxCapacityPercent caps the offer at this
                                share of the node's capacity. Default 100.
                              format: int32
                              maximum: 100
                              minimum: 0
                              type: integer
                            maxLimitRatio:
                              description: MaxLimitRatio caps a reclaimed pod's memory
                                limit at this multiple of its request. By default
                                there is no cap.
                              maxLength: 24
                              pattern: ^[0-9]+(\.[0-9]+)?$
                              type: string
                              x-kubernetes-validations:
                              - message: must be at least 1
                                rule: double(self) >= 1.0
                            riskPercent:
                              description: RiskPercent is the accepted chance that
                                the next hour's online peak beats the forecast. Default
                                "0.1".
                              maxLength: 24
                              pattern: ^[0-9]+(\.[0-9]+)?$
                              type: string
                              x-kubernetes-validations:
                              - message: must be above 0 and below 100
                                rule: double(self) > 0.0 && double(self) < 100.0
                          type: object
                        minReclaimedResourceForAllocate:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          description: MinReclaimedResourceForAllocate is a floor
                            under both the budget and the offer.
                          maxProperties: 8
                          type: object
                          x-kubernetes-validations:
                          - message: only cpu and memory may be listed
                            rule: self.all(name, name == 'cpu' || name == 'memory')
                          - message: must not be negative
                            rule: 'self.all(name, type(self[name]) == int ? self[name]
                              >= 0 : !self[name].startsWith(''-''))'
                        minReclaimedResourceForReport:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          description: MinReclaimedResourceForReport is a floor under
                            the offer only.
                          maxProperties: 8
                          type: object
                          x-kubernetes-validations:
                          - message: only cpu and memory may be listed
                            rule: self.all(name, name == 'cpu' || name == 'memory')
                          - message: must not be negative
                            rule: 'self.all(name, type(self[name]) == int ? self[name]
                              >= 0 : !self[name].startsWith(''-''))'
                        networkBandwidth:
                          anyOf:
                          - type: integer
                          - type: string
                          description: |-
                            NetworkBandwidth is what the node's uplink carries each way, in bits a second, such as 10G.
                            It replaces a cloud's label and the interface's speed. If the link turns out slower, the agent goes by what it measures.
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        protect:
                          description: Protect turns the protections beyond CPU and
                            memory on and off.
                          properties:
                            disk:
                              description: Disk keeps reclaimed pods from filling
                                a disk that online pods use. Default true.
                              type: boolean
                            network:
                              description: Network holds reclaimed pods to the bandwidth
                                that online traffic leaves. Default true.
                              type: boolean
                            pageCache:
                              description: PageCache bounds reclaimed pods' page cache,
                                so that online pods keep theirs. Default true.
                              type: boolean
                          type: object
                        reservedResourceForAllocate:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          description: ReservedResourceForAllocate is kept back for
                            online use. It lowers the budget and the offer.
                          maxProperties: 8
                          type: object
                          x-kubernetes-validations:
                          - message: only cpu and memory may be listed
                            rule: self.all(name, name == 'cpu' || name == 'memory')
                          - message: must not be negative
                            rule: 'self.all(name, type(self[name]) == int ? self[name]
                              >= 0 : !self[name].startsWith(''-''))'
                        reservedResourceForReport:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          description: ReservedResourceForReport lowers the offer
                            only.
                          maxProperties: 8
                          type: object
                          x-kubernetes-validations:
                          - message: only cpu and memory may be listed
                            rule: self.all(name, name == 'cpu' || name == 'memory')
                          - message: must not be negative
                            rule: 'self.all(name, type(self[name]) == int ? self[name]
                              >= 0 : !self[name].startsWith(''-''))'
                        thresholds:
                          description: Thresholds say when reclaimed pods are suppressed
                            and evicted.
                          properties:
                            cpuSuppressPercent:
                              description: CPUSuppressPercent is the node CPU use
                                that reclaimed pods may fill up to. Default 90.
                              format: int32
                              maximum: 100
                              minimum: 0
                              type: integer
                            maxSuppressionToleranceRate:
                              description: |-
                                MaxSuppressionToleranceRate caps every pod's suppression tolerance. The suppression rate is
                                the node's reclaimed CPU requests divided by its CPU budget. Default "5".
                              maxLength: 24
                              pattern: ^[0-9]+(\.[0-9]+)?$
                              type: string
                              x-kubernetes-validations:
                              - message: must be at least 1
                                rule: double(self) >= 1.0
                            memoryEvictLowerPercent:
                              description: |-
                                MemoryEvictLowerPercent is where eviction stops, and the most that the offer fills a node to.
                                Default 5 below memoryEvictPercent.
                              format: int32
                              maximum: 100
                              minimum: 0
                              type: integer
                            memoryEvictPercent:
                              description: MemoryEvictPercent is the node working
                                set above which reclaimed pods are evicted. Default
                                90.
                              format: int32
                              maximum: 100
                              minimum: 0
                              type: integer
                            minSuppressionToleranceDuration:
                              description: |-
                                MinSuppressionToleranceDuration is how long the rate must stay above a pod's tolerance before
                                the pod is evicted. Default 5m.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: must be a duration that is not negative,
                                  such as 5m
                                rule: duration(self) >= duration('0s')
                            networkSuppressPercent:
                              description: NetworkSuppressPercent is the share of
                                the uplink's bandwidth that reclaimed pods may fill
                                up to. Default 85.
                              format: int32
                              maximum: 100
                              minimum: 0
                              type: integer
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .memoryEvictLowerPercent
                            message: must be below memoryEvictPercent
                            rule: '!has(self.memoryEvictPercent) || !has(self.memoryEvictLowerPercent)
                              || self.memoryEvictLowerPercent < self.memoryEvictPercent'
                        victimOrder:
                          description: |-
                            VictimOrder ranks reclaimed pods from most to least important; victims come from the end.
                            Name always breaks the last tie. Default [Priority, CPURequest, StartTime, Name].
                          items:
                            description: VictimKey is one comparator of the victim
                              order.
                            enum:
                            - Priority
                            - CPURequest
                            - MemoryRequest
                            - StartTime
                            - Name
                            maxLength: 16
                            type: string
                          maxItems: 5
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                          x-kubernetes-validations:
                          - message: must not repeat a key
                            rule: self.all(a, self.exists_one(b, a == b))
                      type: object
                  required:
                  - name
                  - nodeSelector
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              paused:
                description: |-
                  Paused stops new reclaimed pods from coming to any node, and no node pool overrides it. Those that
                  already run are still limited and evicted as usual.
                type: boolean
              settings:
                description: Settings apply to every node, over the built-in defaults.
                properties:
                  cpuHeadroom:
                    description: CPUHeadroom tunes the CPU offer.
                    properties:
                      acceptedSlowdown:
                        description: |-
                          AcceptedSlowdown is how many times longer reclaimed pods may be expected to take, so that more CPU is offered.
                          Default "1.1".
                        maxLength: 24
                        pattern: ^[0-9]+(\.[0-9]+)?$
                        type: string
                        x-kubernetes-validations:
                        - message: must be at least 1
                          rule: double(self) >= 1.0
                      maxCapacityPercent:
                        description: MaxCapacityPercent caps the offer at this share
                          of the node's capacity. Default 100.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      oversell:
                        description: Oversell offers more while unthrottled reclaimed
                          pods use little of their requests.
                        properties:
                          maxRate:
                            description: MaxRate caps the factor by which CPU is oversold.
                              The default, "1", never oversells.
                            maxLength: 24
                            pattern: ^[0-9]+(\.[0-9]+)?$
                            type: string
                            x-kubernetes-validations:
                            - message: must be at least 1
                              rule: double(self) >= 1.0
                          targetUtilizationPercent:
                            description: |-
                              TargetUtilizationPercent is the share of their requests below which reclaimed pods count as using little.
                              The headroom is multiplied by this target divided by their utilization. Default 60.
                            format: int32
                            maximum: 100
                            minimum: 0
                            type: integer
                        type: object
                      riskPercent:
                        description: RiskPercent is the accepted chance that the next
                          hour's online peak beats the forecast. Default "1".
                        maxLength: 24
                        pattern: ^[0-9]+(\.[0-9]+)?$
                        type: string
                        x-kubernetes-validations:
                        - message: must be above 0 and below 100
                          rule: double(self) > 0.0 && double(self) < 100.0
                    type: object
                  dryRun:
                    description: |-
                      DryRun reports what would be offered, and offers nothing. Reclaimed pods that already run are still
                      limited and evicted as usual. Default false.
                    type: boolean
                  enableReclaim:
                    description: |-
                      EnableReclaim lets the node offer resources. When false the offer is zero, and reclaimed pods
                      that already run are still suppressed and evicted as usual. Default false.
                    type: boolean
                  isolationMode:
                    description: |-
                      IsolationMode says where reclaimed containers run. Pool is an idle-priority cgroup of Gleaner's own, and
                      needs NRI: without it the node lends nothing. InPlace is the kubelet's cgroups. Auto, the default,
                      is Pool where it can be had, and InPlace elsewhere and under CRI-O.
                    enum:
                    - Auto
                    - Pool
                    - InPlace
                    type: string
                  memoryHeadroom:
                    description: MemoryHeadroom tunes the memory offer.
                    properties:
                      cacheLendPercent:
                        description: CacheLendPercent is how much of online pods'
                          inactive page cache the offer counts as free. Default 50.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      maxCapacityPercent:
                        description: MaxCapacityPercent caps the offer at this share
                          of the node's capacity. Default 100.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      maxLimitRatio:
                        description: MaxLimitRatio caps a reclaimed pod's memory limit
                          at this multiple of its request. By default there is no
                          cap.
                        maxLength: 24
                        pattern: ^[0-9]+(\.[0-9]+)?$
                        type: string
                        x-kubernetes-validations:
                        - message: must be at least 1
                          rule: double(self) >= 1.0
                      riskPercent:
                        description: RiskPercent is the accepted chance that the next
                          hour's online peak beats the forecast. Default "0.1".
                        maxLength: 24
                        pattern: ^[0-9]+(\.[0-9]+)?$
                        type: string
                        x-kubernetes-validations:
                        - message: must be above 0 and below 100
                          rule: double(self) > 0.0 && double(self) < 100.0
                    type: object
                  minReclaimedResourceForAllocate:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: MinReclaimedResourceForAllocate is a floor under
                      both the budget and the offer.
                    maxProperties: 8
                    type: object
                    x-kubernetes-validations:
                    - message: only cpu and memory may be listed
                      rule: self.all(name, name == 'cpu' || name == 'memory')
                    - message: must not be negative
                      rule: 'self.all(name, type(self[name]) == int ? self[name] >=
                        0 : !self[name].startsWith(''-''))'
                  minReclaimedResourceForReport:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: MinReclaimedResourceForReport is a floor under the
                      offer only.
                    maxProperties: 8
                    type: object
                    x-kubernetes-validations:
                    - message: only cpu and memory may be listed
                      rule: self.all(name, name == 'cpu' || name == 'memory')
                    - message: must not be negative
                      rule: 'self.all(name, type(self[name]) == int ? self[name] >=
                        0 : !self[name].startsWith(''-''))'
                  networkBandwidth:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      NetworkBandwidth is what the node's uplink carries each way, in bits a second, such as 10G.
                      It replaces a cloud's label and the interface's speed. If the link turns out slower, the agent goes by what it measures.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  protect:
                    description: Protect turns the protections beyond CPU and memory
                      on and off.
                    properties:
                      disk:
                        description: Disk keeps reclaimed pods from filling a disk
                          that online pods use. Default true.
                        type: boolean
                      network:
                        description: Network holds reclaimed pods to the bandwidth
                          that online traffic leaves. Default true.
                        type: boolean
                      pageCache:
                        description: PageCache bounds reclaimed pods' page cache,
                          so that online pods keep theirs. Default true.
                        type: boolean
                    type: object
                  reservedResourceForAllocate:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: ReservedResourceForAllocate is kept back for online
                      use. It lowers the budget and the offer.
                    maxProperties: 8
                    type: object
                    x-kubernetes-validations:
                    - message: only cpu and memory may be listed
                      rule: self.all(name, name == 'cpu' || name == 'memory')
                    - message: must not be negative
                      rule: 'self.all(name, type(self[name]) == int ? self[name] >=
                        0 : !self[name].startsWith(''-''))'
                  reservedResourceForReport:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: ReservedResourceForReport lowers the offer only.
                    maxProperties: 8
                    type: object
                    x-kubernetes-validations:
                    - message: only cpu and memory may be listed
                      rule: self.all(name, name == 'cpu' || name == 'memory')
                    - message: must not be negative
                      rule: 'self.all(name, type(self[name]) == int ? self[name] >=
                        0 : !self[name].startsWith(''-''))'
                  thresholds:
                    description: Thresholds say when reclaimed pods are suppressed
                      and evicted.
                    properties:
                      cpuSuppressPercent:
                        description: CPUSuppressPercent is the node CPU use that reclaimed
                          pods may fill up to. Default 90.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      maxSuppressionToleranceRate:
                        description: |-
                          MaxSuppressionToleranceRate caps every pod's suppression tolerance. The suppression rate is
                          the node's reclaimed CPU requests divided by its CPU budget. Default "5".
                        maxLength: 24
                        pattern: ^[0-9]+(\.[0-9]+)?$
                        type: string
                        x-kubernetes-validations:
                        - message: must be at least 1
                          rule: double(self) >= 1.0
                      memoryEvictLowerPercent:
                        description: |-
                          MemoryEvictLowerPercent is where eviction stops, and the most that the offer fills a node to.
                          Default 5 below memoryEvictPercent.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      memoryEvictPercent:
                        description: MemoryEvictPercent is the node working set above
                          which reclaimed pods are evicted. Default 90.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      minSuppressionToleranceDuration:
                        description: |-
                          MinSuppressionToleranceDuration is how long the rate must stay above a pod's tolerance before
                          the pod is evicted. Default 5m.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration that is not negative, such as
                            5m
                          rule: duration(self) >= duration('0s')
                      networkSuppressPercent:
                        description: NetworkSuppressPercent is the share of the uplink's
                          bandwidth that reclaimed pods may fill up to. Default 85.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .memoryEvictLowerPercent
                      message: must be below memoryEvictPercent
                      rule: '!has(self.memoryEvictPercent) || !has(self.memoryEvictLowerPercent)
                        || self.memoryEvictLowerPercent < self.memoryEvictPercent'
                  victimOrder:
                    description: |-
                      VictimOrder ranks reclaimed pods from most to least important; victims come from the end.
                      Name always breaks the last tie. Default [Priority, CPURequest, StartTime, Name].
                    items:
                      description: VictimKey is one comparator of the victim order.
                      enum:
                      - Priority
                      - CPURequest
                      - MemoryRequest
                      - StartTime
                      - Name
                      maxLength: 16
                      type: string
                    maxItems: 5
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: must not repeat a key
                      rule: self.all(a, self.exists_one(b, a == b))
                type: object
              sizing:
                description: Sizing says how much a pod is lent. ByUse, the default,
                  goes by what its workload has used. AsRequested goes by its requests.
                enum:
                - ByUse
                - AsRequested
                type: string
            type: object
          status:
            description: Status shows how the policy has reached the nodes.
            properties:
              conditions:
                description: Conditions holds Valid, which is False while agents refuse
                  this generation.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodePools:
                description: NodePools counts the nodes that each node pool wins.
                items:
                  description: NodePoolStatus counts one node pool's nodes.
                  properties:
                    name:
                      description: Name is the node pool's name.
                      type: string
                    nodes:
                      description: Nodes is the number of nodes that take this node
                        pool's settings.
                      format: int32
                      type: integer
                  required:
                  - name
                  - nodes
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              nodes:
                description: Nodes is the number of nodes in the cluster.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              overlappingNodes:
                description: OverlappingNodes is the number of nodes that match two
                  node pools of the same, winning priority.
                format: int32
                type: integer
              overlaps:
                description: Overlaps names some of those nodes.
                items:
                  description: PoolOverlap is a node that matches several node pools
                    of equal priority.
                  properties:
                    node:
                      description: Node is the node's name.
                      type: string
                    pools:
                      description: Pools are the node pools that it matches. The first
                        wins.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - node
                  - pools
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              updatedNodes:
                description: UpdatedNodes is the number of nodes whose agent reports
                  the current generation.
                format: int32
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: the one ReclaimPolicy must be named default
          rule: self.metadata.name == 'default'
    served: true
    storage: true
    subresources:
      status: {}


---
# Source: gleaner/templates/agent.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gleaner-agent
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: agent
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [get, list, watch]
  # To read the kubelet's eviction thresholds, and stay below them.
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To tell a pod's Job that an agent has killed it, or has evicted it for its own growth. An admission policy confines this.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [gleaner.dev]
    resources: [reclaimpolicies]
    verbs: [get, list, watch]
  - apiGroups: [gleaner.dev]
    resources: [nodeheadrooms]
    verbs: [get, list, watch, create]
  - apiGroups: [gleaner.dev]
    resources: [nodeheadrooms/status]
    verbs: [update, patch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]

---
# Source: gleaner/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gleaner-controller
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller
rules:
  # To fit and end boosts, and to see which pod an agent wants to evict.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  # To remove a reclaimed pod at its deadline, to release a gang that stays short, and to vacate a node for Karpenter.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [gleaner.dev]
    resources: [reclaimpolicies, nodeheadrooms]
    verbs: [list, watch]
  - apiGroups: [gleaner.dev]
    resources: [reclaimpolicies/status]
    verbs: [update]
  # To have a node rest, so that Karpenter can remove it.
  - apiGroups: [gleaner.dev]
    resources: [nodeheadrooms]
    verbs: [patch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [capacityproviders]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [capacityproviders/status]
    verbs: [patch]
  # For the size of a peer's gang, with --compat.
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.godel.kubewharf.io]
    resources: [podgroups]
    verbs: [get]
  # For that too, and to warn a pod's workload.
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  # To see whether an adopted pod would be retried.
  - apiGroups: [tekton.dev]
    resources: [taskruns]
    verbs: [get]
  # For the entries that follow --compat, --scheduler-names and the adoption rules, and for the certificate authority.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zz-gleaner]
    verbs: [update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [gleaner]
    verbs: [update]

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gleaner-scheduler
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
rules:
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [gleaner.dev]
    resources: [nodeheadrooms]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]

---
# Source: gleaner/templates/view.yaml
# Whoever has the view, edit or admin role gets these too. A RoleBinding grants only the PodGroups: the rest are cluster-scoped.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gleaner-view
  labels:
    app.kubernetes.io/name: gleaner
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [gleaner.dev]
    resources: [nodeheadrooms, reclaimpolicies]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]

---
# Source: gleaner/templates/agent.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gleaner-agent
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gleaner-agent
subjects:
  - kind: ServiceAccount
    name: gleaner-agent
    namespace: gleaner-system

---
# Source: gleaner/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gleaner-controller
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gleaner-controller
subjects:
  - kind: ServiceAccount
    name: gleaner-controller
    namespace: gleaner-system

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gleaner-scheduler-as-kube-scheduler
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
  - kind: ServiceAccount
    name: gleaner-scheduler
    namespace: gleaner-system

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gleaner-scheduler-as-volume-scheduler
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
  - kind: ServiceAccount
    name: gleaner-scheduler
    namespace: gleaner-system

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gleaner-scheduler
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gleaner-scheduler
subjects:
  - kind: ServiceAccount
    name: gleaner-scheduler
    namespace: gleaner-system

---
# Source: gleaner/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gleaner-controller
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller
rules:
  # A Lease also records each pod that was removed at its deadline, until its replacement comes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, list, watch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gleaner-team-totals, gleaner-workload-sizes]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gleaner-controller]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gleaner-webhook-cert]
    verbs: [update]

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gleaner-scheduler
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gleaner-scheduler]
    verbs: [get, update]

---
# Source: gleaner/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gleaner-controller
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gleaner-controller
subjects:
  - kind: ServiceAccount
    name: gleaner-controller
    namespace: gleaner-system

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gleaner-scheduler-authentication-reader
  namespace: kube-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    name: gleaner-scheduler
    namespace: gleaner-system

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gleaner-scheduler
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gleaner-scheduler
subjects:
  - kind: ServiceAccount
    name: gleaner-scheduler
    namespace: gleaner-system

---
# Source: gleaner/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  name: gleaner-webhook
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller
spec:
  selector:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller
  ports:
    - {name: webhook, port: 443, targetPort: 9443}

---
# Source: gleaner/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gleaner-agent
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gleaner
      app.kubernetes.io/component: agent
  updateStrategy:
    # No surge: two agents on a node would both write its cgroups.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gleaner
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: gleaner-agent
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      hostPID: true
      containers:
        - name: agent
          image: gleaner.dev/gleaner:v0.2.0
          imagePullPolicy: IfNotPresent
          command: [/agent]
          args:
            - --node-name=$(NODE_NAME)
            - --cgroup-root=/host/sys/fs/cgroup
            - --state-dir=/var/lib/gleaner
            - --nri-socket=/host/nri/nri.sock
            - --systemd-socket=/host/systemd/private
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --network-pid=1
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 96Mi
          securityContext:
            # Root owns the cgroup files and both sockets. Being their owner is enough: they need no capability.
            runAsUser: 0
            seLinuxOptions: {type: spc_t}
            # The runtime's profile would keep it from opening other processes' namespaces.
            appArmorProfile: {type: Unconfined}
            allowPrivilegeEscalation: false
            capabilities:
              add:
              - IPC_LOCK
              - KILL
              - NET_ADMIN
              - SYS_ADMIN
              - SYS_PTRACE
              drop:
              - ALL
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: cgroup, mountPath: /host/sys/fs/cgroup}
            - {name: state, mountPath: /var/lib/gleaner}
            - {name: nri, mountPath: /host/nri, readOnly: true}
            - {name: systemd, mountPath: /host/systemd, readOnly: true}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: "/var/lib/gleaner", type: DirectoryOrCreate}
        - name: nri
          hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}
        - name: systemd
          hostPath: {path: "/run/systemd", type: DirectoryOrCreate}

---
# Source: gleaner/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gleaner-controller
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  strategy:
    # A new replica may need the old one's room.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: gleaner
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gleaner
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: gleaner-controller
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: gleaner-system
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gleaner
              app.kubernetes.io/component: controller
      containers:
        - name: controller
          image: gleaner.dev/gleaner:v0.2.0
          imagePullPolicy: IfNotPresent
          command: [/controller]
          args:
            - --leader-elect
            - --webhook-bind-address=:9443
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --cert-dir=/etc/gleaner/certs
            - --scheduler-names=gleaner
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Keep answering until the API server has stopped calling this replica.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: certs, mountPath: /etc/gleaner/certs, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: gleaner-webhook-cert}

---
# Source: gleaner/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gleaner-scheduler
  namespace: gleaner-system
  labels:
    app.kubernetes.io/name: gleaner
    app.kubernetes.io/component: scheduler
spec:
  replicas: 2
  strategy:
    # A new replica may need the old one's room.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: gleaner
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gleaner
        app.kubernetes.io/component: scheduler
      annotations:
        checksum/config: ef3d5215857ccad02f0af0046d95039abbe3da529813b13094327979959654d6
        gleaner.dev/pod-format: "2"
    spec:
      serviceAccountName: gleaner-scheduler
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: gleaner-system
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gleaner
              app.kubernetes.io/component: scheduler
      containers:
        - name: scheduler
          image: gleaner.dev/gleaner:v0.2.0
          imagePullPolicy: IfNotPresent
          command: [/scheduler]
          args:
            - --config=/etc/gleaner/config.yaml
          ports:
            - {name: metrics, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /livez, port: metrics, scheme: HTTPS}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: config, mountPath: /etc/gleaner, readOnly: true}
      volumes:
        - name: config
          configMap: {name: gleaner-scheduler}

---
# Source: gleaner/templates/webhooks.yaml
# Named to run last, so that it sees the containers that other webhooks add and the boosts that they apply.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: zz-gleaner
  labels:
    app.kubernetes.io/name: gleaner
  
webhooks:
  # The controller adds a copy of this entry for the pods that only its flags opt in, and others, which fail open, for the policy's adoption rules.
  - name: convert.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /convert-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions:
        - {key: gleaner.dev/class, operator: NotIn, values: [online]}
    matchConditions:
      - name: opts-in
        expression: >-
          object.spec.schedulerName in ["gleaner"] &&
          !(object.metadata.?labels[?'gleaner.dev/class'].orValue('') == 'online' || object.metadata.?labels[?'gleaner.dev/class'].orValue('') != 'reclaimed' && (object.metadata.?labels[?'spark-role'].orValue('') == 'driver' || object.metadata.?labels[?'ray.io/node-type'].orValue('') == 'head')) ||
          [object.spec.?initContainers, object.spec.?containers].exists(list, list.orValue([]).exists(c, c.?resources.?requests.orValue({}).exists(name, name in ['gleaner.dev/millicpu', 'gleaner.dev/memory'])))
  # Online pods that name our scheduler lose what is meant for reclaimed ones, and follow admission: Passthrough.
  # A pod that has only the class label is warned that it stays online.
  - name: passthrough.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /convert-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchConditions:
      - name: online-under-our-scheduler
        expression: >-
          object.spec.schedulerName in ["gleaner"] ?
          (object.metadata.?labels[?'gleaner.dev/class'].orValue('') == 'online' || object.metadata.?labels[?'gleaner.dev/class'].orValue('') != 'reclaimed' && (object.metadata.?labels[?'spark-role'].orValue('') == 'driver' || object.metadata.?labels[?'ray.io/node-type'].orValue('') == 'head')) :
          object.metadata.?labels[?'gleaner.dev/class'].orValue('') == 'reclaimed'
  - name: boost.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /boost-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: Ignore
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: asks-for-a-boost
        expression: object.metadata.?annotations[?'gleaner.dev/startup-boost'].hasValue()
  # Has a Job of reclaimed pods ignore their disruptions. With compat, only the controller can tell which Jobs those are.
  - name: retries.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /convert-job}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      - name: names-our-scheduler
        expression: object.spec.template.spec.?schedulerName.orValue('') in ["gleaner"]

---
# Source: gleaner/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gleaner
  labels:
    app.kubernetes.io/name: gleaner
  
webhooks:
  # A pod with the label or the tolerance has either opted in or is to be refused. An admission policy judges adopted pods.
  - name: pods.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /validate-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: Fail
    timeoutSeconds: 10
    objectSelector:
      matchExpressions:
        - {key: gleaner.dev/adopted-by, operator: DoesNotExist}
    matchConditions:
      - name: opts-in
        expression: >-
          object.spec.schedulerName in ["gleaner"] &&
          !(object.metadata.?labels[?'gleaner.dev/class'].orValue('') == 'online' || object.metadata.?labels[?'gleaner.dev/class'].orValue('') != 'reclaimed' && (object.metadata.?labels[?'spark-role'].orValue('') == 'driver' || object.metadata.?labels[?'ray.io/node-type'].orValue('') == 'head')) ||
          object.metadata.?labels[?'gleaner.dev/reclaimed'].hasValue() ||
          object.metadata.?annotations[?'gleaner.dev/suppression-tolerance'].hasValue() ||
          [object.spec.?initContainers, object.spec.?containers].exists(list, list.orValue([]).exists(c, c.?resources.?requests.orValue({}).exists(name, name in ['gleaner.dev/millicpu', 'gleaner.dev/memory'])))
  # kubectl debug could give a running reclaimed pod a privileged container.
  - name: ephemeral-containers.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /validate-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
    failurePolicy: Fail
    timeoutSeconds: 10
    objectSelector:
      matchLabels: {gleaner.dev/reclaimed: "true"}
  - name: evictions.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /validate-eviction}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    failurePolicy: Fail
    timeoutSeconds: 5
    matchConditions:
      - name: by-an-agent
        expression: request.userInfo.username == 'system:serviceaccount:gleaner-system:gleaner-agent'
  # Only warns.
  - name: jobs.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /validate-job}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchConditions:
      - name: has-a-deadline
        expression: >-
          [object.?metadata, object.spec.?template.?metadata, object.spec.?jobTemplate.?metadata, object.spec.?jobTemplate.?spec.?template.?metadata]
          .exists(metadata, metadata.orValue({}).?annotations[?'gleaner.dev/fallback-after'].hasValue())
  # Only warns.
  - name: workloads.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /validate-workload}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [cronjobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchConditions:
      - name: names-our-scheduler
        expression: >-
          [object.spec.?template, object.spec.?jobTemplate.?spec.?template]
          .exists(template, template.orValue({}).?spec.?schedulerName.orValue('') in ["gleaner"])
  # Only warns.
  - name: autoscalers.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /validate-autoscaler}
    rules:
      - {apiGroups: [autoscaling], apiVersions: [v2], resources: [horizontalpodautoscalers], operations: [CREATE, UPDATE]}
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchConditions:
      - name: scales-by-utilization
        expression: >-
          object.spec.?metrics.orValue([]).exists(metric,
          metric.?resource.?target.?averageUtilization.hasValue() || metric.?containerResource.?target.?averageUtilization.hasValue())
  # Fails open, for the first install and for emergencies: the agents check the policy again. A pause alone never waits.
  - name: policy.gleaner.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: gleaner-system, name: gleaner-webhook, path: /validate-policy}
    rules:
      - {apiGroups: [gleaner.dev], apiVersions: [v1alpha1], resources: [reclaimpolicies], operations: [CREATE, UPDATE]}
    failurePolicy: Ignore
    timeoutSeconds: 10
    matchConditions:
      - name: changes-more-than-a-switch
        expression: >-
          oldObject == null ||
          ['settings', 'nodePools', 'namespaceSelector', 'adopt'].exists(field, object.?spec[?field] != oldObject.?spec[?field])

---
# Source: gleaner/templates/policy.yaml
apiVersion: gleaner.dev/v1alpha1
kind: ReclaimPolicy
metadata:
  name: default
  labels:
    app.kubernetes.io/name: gleaner
  annotations:
    # A rollback must not delete the policy, and a pause with it. An uninstall removes it with its CRD.
    helm.sh/resource-policy: keep
spec:
  settings:
    dryRun: true
    enableReclaim: true
    victimOrder:
    - Priority
    - CPURequest
    - StartTime
    - Name

---
# Source: gleaner/templates/admission-policies.yaml
# These run inside the API server, so they hold while the controller is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gleaner-frozen-pod-marks
  labels:
    app.kubernetes.io/name: gleaner
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A status update can change labels and annotations too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
  validations:
    - expression: object.metadata.?annotations[?'gleaner.dev/lent'] == oldObject.metadata.?annotations[?'gleaner.dev/lent']
      message: annotation gleaner.dev/lent cannot be added, changed or removed once the pod exists
    - expression: object.metadata.?annotations[?'gleaner.dev/sized-from'] == oldObject.metadata.?annotations[?'gleaner.dev/sized-from']
      message: annotation gleaner.dev/sized-from cannot be added, changed or removed once the pod exists
    - expression: object.metadata.?annotations[?'gleaner.dev/original-resources'] == oldObject.metadata.?annotations[?'gleaner.dev/original-resources']
      message: annotation gleaner.dev/original-resources cannot be added, changed or removed once the pod exists
    - expression: object.metadata.?annotations[?'gleaner.dev/suppression-tolerance'] == oldObject.metadata.?annotations[?'gleaner.dev/suppression-tolerance']
      message: annotation gleaner.dev/suppression-tolerance cannot be added, changed or removed once the pod exists
    # The controller rewrites the record when it fits a boost to the room that there is.
    - expression: >-
        object.metadata.?annotations[?'gleaner.dev/applied-boost'] == oldObject.metadata.?annotations[?'gleaner.dev/applied-boost'] ||
        request.userInfo.username == 'system:serviceaccount:gleaner-system:gleaner-controller'
      message: annotation gleaner.dev/applied-boost cannot be added, changed or removed once the pod exists
    - expression: object.metadata.?labels[?'gleaner.dev/reclaimed'] == oldObject.metadata.?labels[?'gleaner.dev/reclaimed']
      message: label gleaner.dev/reclaimed cannot be added, changed or removed once the pod exists
    - expression: object.metadata.?labels[?'gleaner.dev/adopted-by'] == oldObject.metadata.?labels[?'gleaner.dev/adopted-by']
      message: label gleaner.dev/adopted-by cannot be added, changed or removed once the pod exists
    # The controller finds boosted pods by this label. The record holds "<container>":"<request>/<limit>".
    - expression: >-
        object.metadata.?labels[?'gleaner.dev/boosted'] == oldObject.metadata.?labels[?'gleaner.dev/boosted'] ||
        !object.metadata.?labels[?'gleaner.dev/boosted'].hasValue() && (
          oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'] ||
          ![dyn(object).spec.?initContainers, dyn(object).spec.?containers].exists(list, list.orValue([]).exists(c,
            object.metadata.?annotations[?'gleaner.dev/applied-boost'].orValue('').contains('"' + c.name + '":"' +
              string(c.?resources.?requests.?cpu.orValue('0')) + '/' + string(c.?resources.?limits.?cpu.orValue('0')) + '"'))))
      message: label gleaner.dev/boosted can only be removed, and only once the boost has ended

---
# Source: gleaner/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gleaner-agent-own-node
  labels:
    app.kubernetes.io/name: gleaner
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [gleaner.dev], apiVersions: ["*"], resources: [nodeheadrooms, nodeheadrooms/status], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gleaner-system:gleaner-agent'
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) ==
        [string((object != null ? object : oldObject).metadata.name)]
      message: an agent may write only the NodeHeadroom of the node that its token is bound to
      reason: Forbidden

---
# Source: gleaner/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gleaner-agent-own-pods
  labels:
    app.kubernetes.io/name: gleaner
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gleaner-system:gleaner-agent'
  variables:
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [string(oldObject.spec.?nodeName.orValue(''))] &&
        oldObject.metadata.?labels[?'gleaner.dev/reclaimed'].orValue('') == 'true'
      message: an agent may write only to the reclaimed pods of the node that its token is bound to
      reason: Forbidden
    - expression: >-
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key, variables.after.metadata[?key] == variables.before.metadata[?key]) &&
        [variables.after.status, variables.before.status].all(status, status.all(key,
          key == 'conditions' || variables.after.status[?key] == variables.before.status[?key])) &&
        variables.after.status.?conditions.orValue([]).filter(c, !(c.type in ['DisruptionTarget', 'gleaner.dev/Outgrown'])) ==
        variables.before.status.?conditions.orValue([]).filter(c, !(c.type in ['DisruptionTarget', 'gleaner.dev/Outgrown']))
      message: an agent may set only the conditions DisruptionTarget and gleaner.dev/Outgrown
      reason: Forbidden

---
# Source: gleaner/templates/admission-policies.yaml
# No webhook validates an adopted pod. One that came with these marks has met the converting webhook, which takes the label off.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gleaner-adopted-pods
  labels:
    app.kubernetes.io/name: gleaner
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: gleaner.dev/adopted-by, operator: Exists}
  validations:
    - expression: >-
        object.metadata.labels[?'gleaner.dev/reclaimed'].orValue('') == 'true' &&
        object.spec.schedulerName in ["gleaner"] &&
        object.metadata.labels[?'gleaner.dev/class'].orValue('') != 'online' &&
        object.metadata.labels[?'spark-role'].orValue('') != 'driver' && object.metadata.labels[?'ray.io/node-type'].orValue('') != 'head' &&
        object.spec.?nodeName.orValue('') == '' && object.spec.?priority.orValue(0) < -10
      message: label gleaner.dev/adopted-by is only for Gleaner to set

---
# Source: gleaner/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gleaner-adopted-pods
  labels:
    app.kubernetes.io/name: gleaner
spec:
  policyName: gleaner-adopted-pods
  validationActions: [Deny]

---
# Source: gleaner/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gleaner-frozen-pod-marks
  labels:
    app.kubernetes.io/name: gleaner
spec:
  policyName: gleaner-frozen-pod-marks
  validationActions: [Deny]

---
# Source: gleaner/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gleaner-agent-own-node
  labels:
    app.kubernetes.io/name: gleaner
spec:
  policyName: gleaner-agent-own-node
  validationActions: [Deny]

---
# Source: gleaner/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gleaner-agent-own-pods
  labels:
    app.kubernetes.io/name: gleaner
spec:
  policyName: gleaner-agent-own-pods
  validationActions: [Deny]
