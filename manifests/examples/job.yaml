# A Job on lent resources. schedulerName is all that it needs. Evictions will not use up its retries.
apiVersion: batch/v1
kind: Job
metadata:
  name: checksum
spec:
  completions: 4
  parallelism: 2
  template:
    spec:
      schedulerName: gleaner
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, "head -c 2000000000 /dev/zero | sha256sum"]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 64Mi}
