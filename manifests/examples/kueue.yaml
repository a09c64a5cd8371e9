# A Kueue queue for work on lent resources.
#
# Kueue reads a Job's template, and Gleaner converts the pods later. So a Job with ordinary requests is charged
# as cpu and memory. Giving such Jobs a queue of their own, in no cohort, keeps them off the quota for real capacity.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: lent
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: lent
spec:
  namespaceSelector: {}
  resourceGroups:
    # Kueue admits nothing that asks for a resource that its queue does not cover, so the queue covers
    # both spellings. Set the quotas near the total that `kubectl gleaner top` shows as offered,
    # or have them follow it with kueue-capacity.yaml.
    - coveredResources: [cpu, memory, gleaner.dev/millicpu, gleaner.dev/memory]
      flavors:
        - name: lent
          resources:
            - {name: cpu, nominalQuota: "100"}
            - {name: memory, nominalQuota: 200Gi}
            - {name: gleaner.dev/millicpu, nominalQuota: 100k}
            - {name: gleaner.dev/memory, nominalQuota: 200Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: lent
spec:
  clusterQueue: lent
---
apiVersion: batch/v1
kind: Job
metadata:
  name: queued
  labels:
    kueue.x-k8s.io/queue-name: lent
spec:
  suspend: true # until Kueue admits it
  template:
    spec:
      schedulerName: gleaner
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1", memory: 64Mi}
