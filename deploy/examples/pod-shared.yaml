# Runs in the shared pool, which shrinks and grows as pinned pods come and go.
apiVersion: v1
kind: Pod
metadata:
  name: shared
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1
      command: [sh, -c, "grep _allowed_list /proc/self/status; exec sleep 86400"]
      resources:
        requests:
          cpu: 100m
          memory: 32Mi
