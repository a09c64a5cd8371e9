# A Job on lent resources. schedulerName is all that it needs; the rest is good practice.
apiVersion: batch/v1
kind: Job
metadata:
  name: checksum
spec:
  completions: 4
  parallelism: 2
  # Being evicted or preempted is normal here, so it does not count towards backoffLimit.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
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
