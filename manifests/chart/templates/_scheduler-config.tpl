{{/* The shipped KubeSchedulerConfiguration with the chart's values laid over it. */}}
{{- define "gleaner.schedulerConfig" -}}
{{- $config := .Files.Get "files/scheduler-config.yaml" | fromYaml }}
{{- $profile := first $config.profiles }}

{{- $args := dict }}
{{- range $profile.pluginConfig }}
  {{- $_ := set $args .name .args }}
{{- end }}
{{- $order := dict "HeadroomPreemption" (dict "victimOrder" .Values.victimOrder) }}
{{- $pluginConfig := list }}
{{- range $name, $merged := mergeOverwrite $args $order .Values.scheduler.pluginArgs }}
  {{- $pluginConfig = append $pluginConfig (dict "name" $name "args" $merged) }}
{{- end }}
{{- $_ := set $profile "pluginConfig" $pluginConfig }}
{{- $_ = set $profile "percentageOfNodesToScore" .Values.scheduler.percentageOfNodesToScore }}

{{- $_ = set $config.leaderElection "resourceNamespace" .Release.Namespace }}
{{- if .Values.scheduler.replaceDefault }}
  {{- /* Under kube-scheduler's lease, so that the two never place the same pod. */}}
  {{- $_ = mergeOverwrite $config.leaderElection (dict "resourceNamespace" "kube-system" "resourceName" "kube-scheduler") }}
  {{- $_ = set $config "profiles" (append $config.profiles (dict "schedulerName" "default-scheduler")) }}
{{- end }}
{{- toYaml $config }}
{{- end }}
