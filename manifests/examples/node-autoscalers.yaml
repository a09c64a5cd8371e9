# Two ways to run a Job beside Cluster Autoscaler or Karpenter.
#
# This one never adds a node. It waits for lent resources, and fails if it has not finished in four hours.
apiVersion: batch/v1
kind: Job
metadata:
  name: waits-for-room
spec:
  activeDeadlineSeconds: 14400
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
---
# The same Job, for when it cannot wait. The label keeps its requests ordinary, so it is placed by them
# however busy the nodes are, and an autoscaler adds a node if it fits on none.
apiVersion: batch/v1
kind: Job
metadata:
  name: may-add-a-node
spec:
  template:
    metadata:
      labels:
        gleaner.dev/class: online
    spec:
      schedulerName: gleaner
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1", memory: 64Mi}
