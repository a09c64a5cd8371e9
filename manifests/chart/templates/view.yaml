# Whoever has the view, edit or admin role gets these too. A RoleBinding grants only the PodGroups: the rest are cluster-scoped.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gleaner-view
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [gleaner.dev]
    resources: [nodeheadrooms, reclaimpolicies]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
