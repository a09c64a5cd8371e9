# One image holds every component.
image:
  repository: gleaner.dev/gleaner
  tag: "" # the chart's appVersion
  digest: "" # sha256:…, used instead of the tag
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets in the release's namespace

# Render the Namespace too. For `helm template`; `helm install` takes --create-namespace instead.
createNamespace: false

# A ResourceQuota that lets Gleaner's own pods have the system priority classes, as GKE requires.
criticalPodsQuota: true

# Leave user IDs to OpenShift, and let the agent use its privileged security context constraints. With auto, the chart finds out.
openShift: auto

# Pods from most to least important; victims come from the end. Fills the scheduler's args and the policy.
victimOrder: [Priority, CPURequest, StartTime, Name]

# The ReclaimPolicy named "default". As shipped it reports what would be lent, and lends nothing.
policy:
  create: true
  spec:
    settings:
      enableReclaim: true
      dryRun: true

scheduler:
  replicas: 2
  # Also serve the default-scheduler profile, under kube-scheduler's lease, for a cluster with no other scheduler.
  replaceDefault: false
  # Args by plugin name, laid over the shipped configuration. For example, Headroom: {maxReportAge: 5m}.
  pluginArgs: {}
  # How many of the nodes that fit are compared for each pod, as a percentage of all nodes. At least 100 always are.
  # Raise it to pack more tightly or to honour preferences better in a large cluster. With 0, kube-scheduler's own rule applies.
  percentageOfNodesToScore: 5
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

controller:
  replicas: 2
  # The scheduler profiles that a pod opts in by naming.
  schedulerNames: [gleaner]
  # Convert pods that carry a peer's marks: katalyst, koordinator, volcano.
  compat: []
  # The most CPU that a startup boost gives a container. Empty is no cap.
  maxBoostCPU: ""
  # With auto, the webhook's port is 10250 on GKE and 9443 elsewhere, and an upgrade keeps it. On the host's network, all three must be free on the node.
  ports: {webhook: auto, metrics: 8080, health: 8081}
  # For a control plane that cannot reach pods' addresses, as on EKS with another CNI.
  hostNetwork: false
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

agent:
  # The kubelet's cgroupRoot, if it has one that the agent does not find by itself.
  kubeletCgroupRoot: ""
  # Paths on the node. An empty socket turns that integration off.
  nriSocket: /var/run/nri/nri.sock
  systemdSocket: /run/systemd/private
  stateDir: /var/lib/gleaner
  # Whether the agent sees the node's processes, and may kill them: true, false, or auto, which follows limitNetwork.
  hostPID: auto
  # Lets the agent enter network namespaces, to read how services' connections fare and to limit reclaimed pods' traffic. False drops the privilege that this takes.
  limitNetwork: true
  # The SELinux type that may write cgroups and reach the runtime. With auto, it is super_t if a node runs Bottlerocket, and otherwise spc_t.
  seLinuxType: auto
  extraArgs: []
  # No CPU limit: the agent must not be throttled when the node is busy.
  resources:
    requests: {cpu: 50m, memory: 96Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  affinity: {}
  podAnnotations: {}

# Have cert-manager issue the webhook's certificate. Otherwise the controller makes and rotates its own.
certManager:
  enabled: false
  issuerRef: {} # {kind, name}; a self-signed Issuer is made when empty

# Services and ServiceMonitors. With auto, they are made if the cluster has the Prometheus operator.
serviceMonitor:
  enabled: auto
  interval: 30s
  labels: {} # those by which the cluster's Prometheus selects them

# The alert rules, as a PrometheusRule, in the same way.
prometheusRule:
  enabled: auto
  labels: {}

# The Grafana dashboard, as a ConfigMap with the label that Grafana's sidecar looks for.
dashboard:
  enabled: auto
  labels: {grafana_dashboard: "1"}

uninstall:
  # How long `helm uninstall` may spend evicting reclaimed pods and restoring nodes. Give Helm a longer --timeout.
  timeout: 270s
