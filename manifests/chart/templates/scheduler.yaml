{{- $component := list . "scheduler" -}}
{{- $config := include "gleaner.schedulerConfig" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
{{- /* The cluster's own roles for a scheduler follow its version. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gleaner-scheduler-as-{{ . }}
  labels:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:{{ . }}
{{ include "gleaner.subjects" $component }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gleaner-scheduler-authentication-reader
  namespace: kube-system
  labels:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
{{ include "gleaner.subjects" $component }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gleaner-scheduler
  labels:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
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
{{ include "gleaner.binding" (list . "ClusterRole" "scheduler") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gleaner-scheduler]
    verbs: [get, update]
---
{{ include "gleaner.binding" (list . "Role" "scheduler") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
{{ include "gleaner.disruptionBudget" $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  {{- if gt (int .Values.scheduler.replicas) 1 }}
  {{- include "gleaner.rollOnAFullCluster" . | nindent 2 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "gleaner.componentLabels" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gleaner.componentLabels" $component | nindent 8 }}
      annotations:
        {{- /* While a scheduler pod lacks pod-format, the controller converts pods to the form that v0.1.0 knows. */}}
        {{- merge (dict "checksum/config" (sha256sum $config) "gleaner.dev/pod-format" "2") .Values.scheduler.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "gleaner.podSpec" $component | nindent 6 }}
      {{- include "gleaner.spreadReplicas" $component | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "gleaner.image" . | nindent 10 }}
          command: [/scheduler]
          args:
            - --config=/etc/gleaner/config.yaml
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
            {{- toYaml .Values.scheduler.resources | nindent 12 }}
          securityContext:
            {{- include "gleaner.nonRoot" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/gleaner, readOnly: true}
      volumes:
        - name: config
          configMap: {name: gleaner-scheduler}
