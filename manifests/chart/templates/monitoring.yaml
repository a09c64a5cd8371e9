{{- if include "gleaner.onIfServed" (list . .Values.prometheusRule.enabled "monitoring.coreos.com/v1/PrometheusRule") }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gleaner.metadata" (list . "alerts") | nindent 2 }}
    {{- with include "gleaner.monitoringLabels" (list . .Values.prometheusRule.labels "ruleSelector") }}
    {{- . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if include "gleaner.onIfServed" (list . .Values.dashboard.enabled "monitoring.coreos.com/v1/ServiceMonitor") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gleaner.metadata" (list . "dashboard") | nindent 2 }}
    {{- with .Values.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  gleaner.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
