# A Guaranteed container with whole CPUs gets them for itself, with no CFS quota,
# and its memory is bound to their NUMA node.
apiVersion: v1
kind: Pod
metadata:
  name: guaranteed
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1
      command: [sh, -c, "grep _allowed_list /proc/self/status; exec sleep 86400"]
      resources:
        limits:
          cpu: 1
          memory: 64Mi
