# Takes 100 Mbit/s of one NIC, and a CPU on that NIC's NUMA node. It needs nic in
# the chart's plugins.serve.
apiVersion: v1
kind: Pod
metadata:
  name: near-nic
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1
      command: [sh, -c, "grep _allowed_list /proc/self/status; env | grep NIC; exec sleep 86400"]
      resources:
        limits:
          cpu: 1
          memory: 64Mi
          resource-plugins.kubeletresourceplugins.github.io/nic-bandwidth: 100
