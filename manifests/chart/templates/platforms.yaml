{{- if .Values.criticalPodsQuota -}}
# GKE refuses pods of these classes outside kube-system, unless a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gleaner-critical-pods
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
{{- if include "gleaner.openShift" . }}
{{- $grants := dict "agent" "privileged" }}
{{- if .Values.controller.hostNetwork }}
{{- $_ := set $grants "controller" "hostnetwork-v2" }}
{{- end }}
{{- range $name, $constraint := $grants }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gleaner-{{ $name }}-scc
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "gleaner.componentLabels" (list $ $name) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:openshift:scc:{{ $constraint }}
{{ include "gleaner.subjects" (list $ $name) }}
{{- end }}
{{- end }}
