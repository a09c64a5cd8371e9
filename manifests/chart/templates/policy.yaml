{{- if .Values.policy.create }}
apiVersion: gleaner.dev/v1alpha1
kind: ReclaimPolicy
metadata:
  name: default
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
  {{- /*
  Helm cannot install an object together with its CRD. So the first install creates the policy from a hook, marked
  as the release's own, and upgrades adopt it and change it in place. A rollback to that first revision deletes it, so
  the hook runs then too.
  */}}
  {{- if not (.Capabilities.APIVersions.Has "gleaner.dev/v1alpha1/ReclaimPolicy") }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    meta.helm.sh/release-name: {{ .Release.Name }}
    meta.helm.sh/release-namespace: {{ .Release.Namespace }}
  {{- end }}
spec:
  {{- mergeOverwrite (dict "settings" (dict "victimOrder" .Values.victimOrder)) .Values.policy.spec | toYaml | nindent 2 }}
{{- end }}
