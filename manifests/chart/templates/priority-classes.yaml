{{- /* All below -10, the cluster autoscaler's cutoff: it adds no nodes for these pods. */}}
{{- range $name, $value := dict "gleaner-reclaimed-high" -100 "gleaner-reclaimed" -1000 "gleaner-reclaimed-low" -10000 }}
{{- /* Admission gives the twin to a pod whose own class never preempts. */}}
{{- range $suffix, $policy := dict "" "PreemptLowerPriority" "-nonpreempting" "Never" }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}{{ $suffix }}
  labels:
    {{- include "gleaner.labels" $ | nindent 4 }}
value: {{ $value }}
preemptionPolicy: {{ $policy }}
description: For pods that run on lent resources. Any online pod can preempt them.
{{- end }}
{{- end }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gleaner-system
  labels:
    {{- include "gleaner.labels" $ | nindent 4 }}
value: 1000000000
preemptionPolicy: Never
description: For Gleaner's scheduler and controller, which wait for room and take none from a service.
