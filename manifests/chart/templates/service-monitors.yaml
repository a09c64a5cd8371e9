{{- if include "gleaner.onIfServed" (list . .Values.serviceMonitor.enabled "monitoring.coreos.com/v1/ServiceMonitor") }}
{{- range $name := list "scheduler" "controller" "agent" }}
{{- $component := list $ $name }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
  ports:
    - {name: metrics, port: {{ eq $name "scheduler" | ternary 10259 8080 }}, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
    {{- with include "gleaner.monitoringLabels" (list $ $.Values.serviceMonitor.labels "serviceMonitorSelector") }}
    {{- . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "gleaner.componentLabels" $component | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $.Values.serviceMonitor.interval }}
      {{- if eq $name "scheduler" }}
      # Like kube-scheduler, it serves a self-signed certificate and asks for a token that may get /metrics.
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig: {insecureSkipVerify: true}
      {{- else if eq $name "agent" }}
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      {{- end }}
{{- end }}
{{- end }}
