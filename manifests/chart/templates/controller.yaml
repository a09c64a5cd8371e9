{{- $component := list . "controller" -}}
{{- $ports := merge (dict "webhook" (include "gleaner.webhookPort" .)) .Values.controller.ports -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gleaner-controller
  labels:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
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
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [gleaner]
    verbs: [update]
  {{- end }}
---
{{ include "gleaner.binding" (list . "ClusterRole" "controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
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
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gleaner-webhook-cert]
    verbs: [update]
  {{- end }}
---
{{ include "gleaner.binding" (list . "Role" "controller") }}
{{- range list "gleaner-team-totals" "gleaner-workload-sizes" }}
---
# The controller fills this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: gleaner-webhook
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
spec:
  selector:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: {{ $ports.webhook }}}
---
{{ include "gleaner.disruptionBudget" $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  {{- if .Values.controller.hostNetwork }}
  strategy:
    # A new replica may need the old one's ports.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- else if gt (int .Values.controller.replicas) 1 }}
  {{- include "gleaner.rollOnAFullCluster" . | nindent 2 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "gleaner.componentLabels" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gleaner.componentLabels" $component | nindent 8 }}
      {{- with .Values.controller.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "gleaner.podSpec" $component | nindent 6 }}
      {{- include "gleaner.spreadReplicas" $component | nindent 6 }}
      {{- if .Values.controller.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: controller
          {{- include "gleaner.image" . | nindent 10 }}
          command: [/controller]
          args:
            - --leader-elect
            - --webhook-bind-address=:{{ $ports.webhook }}
            - --metrics-bind-address=:{{ $ports.metrics }}
            - --health-probe-bind-address=:{{ $ports.health }}
            - --cert-dir=/etc/gleaner/certs
            - --scheduler-names={{ join "," .Values.controller.schedulerNames }}
            {{- if .Values.certManager.enabled }}
            - --rotate-certs=false
            {{- end }}
            {{- with .Values.controller.compat }}
            - --compat={{ join "," . }}
            {{- end }}
            {{- with .Values.controller.maxBoostCPU }}
            - --max-boost-cpu={{ . }}
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook }}}
            - {name: metrics, containerPort: {{ $ports.metrics }}}
            - {name: health, containerPort: {{ $ports.health }}}
          {{- include "gleaner.probes" . | nindent 10 }}
          lifecycle:
            # Keep answering until the API server has stopped calling this replica.
            preStop:
              sleep: {seconds: 5}
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            {{- include "gleaner.nonRoot" . | nindent 12 }}
          volumeMounts:
            - {name: certs, mountPath: /etc/gleaner/certs, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: gleaner-webhook-cert}
