{{- /* Takes (list $ spec annotations). */ -}}
{{- define "gleaner.policy" -}}
{{- $root := first . -}}
apiVersion: gleaner.dev/v1alpha1
kind: ReclaimPolicy
metadata:
  name: default
  labels:
    {{- include "gleaner.labels" $root | nindent 4 }}
  {{- if last . }}
    app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- end }}
  annotations:
    # A rollback must not delete the policy, and a pause with it. An uninstall removes it with its CRD.
    helm.sh/resource-policy: keep
    {{- with last . }}
    meta.helm.sh/release-name: {{ $root.Release.Name }}
    meta.helm.sh/release-namespace: {{ $root.Release.Namespace }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- index . 1 | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.policy.create }}
{{- $spec := mergeOverwrite (dict "settings" (dict "victimOrder" .Values.victimOrder)) .Values.policy.spec }}
{{- /* Absent means false too, and leaves the field to kubectl gleaner pause. */}}
{{- if not $spec.paused }}
{{- $spec = omit $spec "paused" }}
{{- end }}
{{- /*
Helm cannot install an object together with its CRD. So the first install creates the policy from a hook, marked as
the release's own, and upgrades adopt it and change it in place. A rollback to that first revision runs the hook again.
*/}}
{{- if .Capabilities.APIVersions.Has "gleaner.dev/v1alpha1/ReclaimPolicy" }}
{{ include "gleaner.policy" (list . $spec dict) }}
{{- else if semverCompare ">=4.0.0-0" .Capabilities.HelmVersion.Version }}
{{- /* Without the default delete policy, before-hook-creation, Helm 4 applies the hook to the policy that is there. */}}
{{ include "gleaner.policy" (list . $spec (dict "helm.sh/hook" "post-install,post-upgrade,post-rollback" "helm.sh/hook-delete-policy" "hook-failed")) }}
{{- else }}
{{- /* Helm 3 can only replace it, and cannot see whether it was paused. So it leaves it paused. */}}
{{ include "gleaner.policy" (list . $spec (dict "helm.sh/hook" "post-install,post-upgrade")) }}
---
{{ include "gleaner.policy" (list . (merge (dict "paused" true) $spec) (dict "helm.sh/hook" "post-rollback")) }}
{{- end }}
{{- end }}
