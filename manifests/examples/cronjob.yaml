# Nightly work that can wait for room, but not for ever.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: "0 2 * * *"
  # A run may wait or be throttled, so runs must not pile up.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # Counts the time spent Pending too, so a run that finds no room of either kind fails visibly before the next.
      activeDeadlineSeconds: 21600
      template:
        metadata:
          annotations:
            # With no lent room by then, an ordinary pod takes its place, for which an autoscaler may add a node.
            gleaner.dev/fallback-after: 2h
        spec:
          schedulerName: gleaner
          # Other reclaimed pods may preempt this one.
          priorityClassName: gleaner-reclaimed-low
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.37
              command: [sh, -c, "head -c 2000000000 /dev/zero | gzip | wc -c"]
              resources:
                requests: {cpu: "1", memory: 64Mi}
                limits: {memory: 64Mi}
