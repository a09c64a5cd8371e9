# This knows nothing of Gleaner, and requests far more than it uses. It borrows only where a rule of the policy adopts it.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.37
              command: [sh, -c, "head -c 100000000 /dev/zero | gzip | wc -c; sleep 45"]
              resources:
                requests: {cpu: 500m, memory: 256Mi}
