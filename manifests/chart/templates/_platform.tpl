{{/* What the chart finds out about the cluster. A value other than auto overrides each. Without a cluster, as in helm template, lookup finds nothing. */}}

{{/* Takes the root, a value that is true, false or auto, and the API that decides for auto. It renders "true" or nothing. */}}
{{- define "gleaner.onIfServed" -}}
{{- $value := index . 1 | toString }}
{{- if or (eq $value "true") (and (eq $value "auto") ((index . 0).Capabilities.APIVersions.Has (index . 2))) }}true{{ end }}
{{- end }}

{{- define "gleaner.openShift" -}}
{{- include "gleaner.onIfServed" (list . .Values.openShift "security.openshift.io/v1") }}
{{- end }}

{{/* Bottlerocket has a type of its own for what may write cgroups. The other systems that run beside it do not enforce SELinux. */}}
{{- define "gleaner.seLinuxType" -}}
{{- $type := .Values.agent.seLinuxType }}
{{- if eq $type "auto" }}
{{- $type = "spc_t" }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if dig "status" "nodeInfo" "osImage" "" . | hasPrefix "Bottlerocket" }}{{ $type = "super_t" }}{{ end }}
{{- end }}
{{- end }}
{{- $type }}
{{- end }}

{{/* A private GKE cluster lets its control plane reach only ports 443 and 10250. An upgrade keeps the port, which the old replicas still serve. */}}
{{- define "gleaner.webhookPort" -}}
{{- $port := .Values.controller.ports.webhook }}
{{- if eq (toString $port) "auto" }}
{{- $port = and (contains "-gke" .Capabilities.KubeVersion.Version) (not .Values.controller.hostNetwork) | ternary 10250 9443 }}
{{- with lookup "v1" "Service" .Release.Namespace "gleaner-webhook" }}{{ $port = (first .spec.ports).targetPort }}{{ end }}
{{- end }}
{{- $port }}
{{- end }}

{{/* Takes the root, the labels that are given, and the field by which a Prometheus selects such objects. It renders a map in YAML. */}}
{{- define "gleaner.monitoringLabels" -}}
{{- $labels := index . 1 | default dict | deepCopy }}
{{- $selector := index . 2 }}
{{- if and (not $labels) ((index . 0).Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus") }}
{{- range (lookup "monitoring.coreos.com/v1" "Prometheus" "" "").items }}
{{- $labels = merge $labels (dig "spec" $selector "matchLabels" dict .) }}
{{- end }}
{{- $labels = omit $labels "app.kubernetes.io/name" "app.kubernetes.io/component" "app.kubernetes.io/instance" "app.kubernetes.io/managed-by" }}
{{- end }}
{{- with $labels }}{{ toYaml . }}{{ end }}
{{- end }}
