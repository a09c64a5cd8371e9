# One image holds every component.
image:
  repository: gleaner.dev/gleaner
  tag: "" # Empty means the chart's appVersion.
  digest: "" # A digest is used in place of the tag.
  pullPolicy: IfNotPresent # It applies to every component.
  pullSecrets: [] # These name Secrets in the release's namespace.

# This renders the Namespace too, for `helm template`.
createNamespace: false

# This adds a ResourceQuota that lets Gleaner's pods have the system priority classes, as GKE requires.
criticalPodsQuota: true

# This leaves user IDs to OpenShift, and binds its security context constraints.
openShift: auto

# These keys order the victims of preemption and suppression.
victimOrder: [Priority, CPURequest, StartTime, Name]

# The chart makes the ReclaimPolicy from policy.spec, which starts as a dry run.
policy:
  create: true
  spec:
    settings:
      enableReclaim: true
      dryRun: true

scheduler:
  replicas: 2
  # The scheduler also serves default-scheduler, in a cluster with no other.
  replaceDefault: false
  # These args, by plugin name, are laid over the shipped configuration.
  pluginArgs: {}
  # Raise this to honour preferences better in a large cluster. With 0, kube-scheduler's own rule applies.
  percentageOfNodesToScore: 5
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # This class is above any service's, and preempts none. With replaceDefault it gives way to system-cluster-critical.
  priorityClassName: gleaner-system
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

controller:
  replicas: 2
  # A pod opts in by naming one of these profiles.
  schedulerNames: [gleaner]
  # Pods written for these are converted too: katalyst, koordinator, volcano.
  compat: []
  # This caps the CPU that a startup boost gives a container.
  maxBoostCPU: ""
  # The webhook's port is 10250 on GKE and 9443 elsewhere, and an upgrade keeps it.
  ports: {webhook: auto, metrics: 8080, health: 8081}
  # Use this if the control plane cannot reach pods. The three ports must then be free on the node.
  hostNetwork: false
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  priorityClassName: gleaner-system
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

agent:
  # This is the kubelet's cgroupRoot, if the agent does not find it.
  kubeletCgroupRoot: ""
  nriSocket: /var/run/nri/nri.sock # Empty turns Pool mode off.
  systemdSocket: /run/systemd/private # Empty keeps the agent from calling systemd.
  stateDir: /var/lib/gleaner # The agent keeps its files here, on the node.
  # The agent sees the node's processes, and may kill them. With auto, that follows limitNetwork.
  hostPID: auto
  # The agent gets the privilege that protecting the network takes.
  limitNetwork: true
  # It is super_t if a node runs Bottlerocket, and otherwise spc_t.
  seLinuxType: auto
  extraArgs: []
  # With less, or with a CPU limit, the agent is too slow on a busy node to take memory back in time.
  resources:
    requests: {cpu: 50m, memory: 96Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  affinity: {}
  podAnnotations: {}

# cert-manager issues the webhook's certificate, in place of the controller.
certManager:
  enabled: false
  issuerRef: {} # It has a kind and a name. Empty makes a self-signed Issuer.

# ServiceMonitors are made if the cluster has the Prometheus operator.
serviceMonitor:
  enabled: auto
  interval: 30s # Prometheus scrapes this often.
  labels: {} # Empty means those that the cluster's Prometheus selects.

# The alerts are made in the same way.
prometheusRule:
  enabled: auto
  labels: {} # Empty means those that the cluster's Prometheus selects.

# The Grafana dashboard is made in the same way, as a ConfigMap.
dashboard:
  enabled: auto
  labels: {grafana_dashboard: "1"} # Grafana's sidecar looks for these.

uninstall:
  # An uninstall may take this long. Give Helm a longer --timeout.
  timeout: 270s
