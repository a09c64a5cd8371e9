---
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
