---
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
