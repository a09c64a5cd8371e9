# Two namespaces that are one team, with twice the usual share.
apiVersion: v1
kind: Namespace
metadata:
  name: research
  labels: {gleaner.dev/team: research}
  annotations: {gleaner.dev/share-weight: "2"}
---
apiVersion: v1
kind: Namespace
metadata:
  name: research-dev
  labels: {gleaner.dev/team: research}
---
# Priority comes before shares, so this keeps the highest class from one of them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: no-high-priority
  namespace: research-dev
spec:
  hard: {pods: "0"}
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [gleaner-reclaimed-high, gleaner-reclaimed-high-nonpreempting]
