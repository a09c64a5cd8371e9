{{/* Helpers that concern one component take (list $ "agent"). */}}

{{- define "gleaner.labels" -}}
app.kubernetes.io/name: gleaner
{{- end }}

{{- define "gleaner.componentLabels" -}}
{{ include "gleaner.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The name, namespace and labels of a component's namespaced objects. */}}
{{- define "gleaner.metadata" -}}
name: gleaner-{{ last . }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "gleaner.componentLabels" . | nindent 2 }}
{{- end }}

{{- define "gleaner.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: gleaner-{{ last . }}
    namespace: {{ (first .).Release.Namespace }}
{{- end }}

{{/* Binds the component's own role. Takes (list $ "ClusterRole" "agent") or (list $ "Role" "agent"). */}}
{{- define "gleaner.binding" -}}
{{- $kind := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: gleaner-{{ last . }}
  {{- if eq $kind "Role" }}
  namespace: {{ (first .).Release.Namespace }}
  {{- end }}
  labels:
    {{- include "gleaner.componentLabels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: gleaner-{{ last . }}
{{ include "gleaner.subjects" . }}
{{- end }}

{{- define "gleaner.image" -}}
{{- with .Values.image -}}
image: {{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* The pod fields that every component fills from its values. */}}
{{- define "gleaner.podSpec" -}}
{{- $values := get (first .).Values (last .) -}}
{{- if and $values.replaceDefault (eq $values.priorityClassName "gleaner-system") -}}
{{- $values = merge (dict "priorityClassName" "system-cluster-critical") $values -}}
{{- end -}}
serviceAccountName: gleaner-{{ last . }}
nodeSelector:
  {{- merge (dict) $values.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- range $field := list "priorityClassName" "tolerations" "affinity" }}
{{- with get $values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "gleaner.rollOnAFullCluster" -}}
strategy:
  # A new replica may need the old one's room.
  rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
{{- end }}

{{- define "gleaner.spreadReplicas" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "gleaner.componentLabels" . | nindent 8 }}
{{- end }}

{{- define "gleaner.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gleaner.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gleaner.componentLabels" . | nindent 6 }}
{{- end }}

{{- define "gleaner.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "gleaner.nonRoot" -}}
runAsNonRoot: true
{{- if not (include "gleaner.openShift" .) }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
{{ include "gleaner.confined" . }}
{{- end }}

{{- define "gleaner.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Annotations for a webhook configuration, so that cert-manager fills its caBundle. */}}
{{- define "gleaner.caInjection" -}}
{{- if .Values.certManager.enabled -}}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/gleaner-webhook
{{- end }}
{{- end }}

{{/* Not empty if the agent sees the node's processes. */}}
{{- define "gleaner.hostPID" -}}
{{- if and .Values.agent.limitNetwork (eq (toString .Values.agent.hostPID) "false") }}
{{- fail "agent.hostPID is false, but agent.limitNetwork needs the host's process IDs: set agent.hostPID to auto, or agent.limitNetwork to false" }}
{{- end }}
{{- if or .Values.agent.limitNetwork (eq (toString .Values.agent.hostPID) "true") }}true{{ end }}
{{- end }}
