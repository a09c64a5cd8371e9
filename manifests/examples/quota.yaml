# A namespace with one quota for its services and another for what it may borrow.
apiVersion: v1
kind: Namespace
metadata:
  name: analytics
---
# A reclaimed pod requests zero cpu and memory, so it passes this quota and uses none of it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: online
  namespace: analytics
spec:
  hard:
    requests.cpu: "4"
    requests.memory: 16Gi
---
# Gleaner's scheduler enforces this one: a pod that would pass it waits.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: lent
  namespace: analytics
spec:
  hard:
    requests.gleaner.dev/millicpu: "16000" # 16 cores
    requests.gleaner.dev/memory: 64Gi
