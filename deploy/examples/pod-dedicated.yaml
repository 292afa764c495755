# Katalyst's way to ask for CPUs of one's own. The pod need not be Guaranteed.
# numa_binding marks it as bound to its NUMA nodes in the CustomNodeResource.
apiVersion: v1
kind: Pod
metadata:
  name: dedicated
  annotations:
    katalyst.kubewharf.io/qos_level: dedicated_cores
    katalyst.kubewharf.io/memory_enhancement: '{"numa_binding": "true"}'
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1
      command: [sh, -c, "grep _allowed_list /proc/self/status; exec sleep 86400"]
      resources:
        requests:
          cpu: 1
          memory: 64Mi
