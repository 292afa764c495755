# Merge these settings into the patched kubelet's configuration file.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates:
  QoSResourceManager: true

# A resource that is listed here belongs to its plugin from the node's first
# boot. Without this, pods that start before the plugins do would not be pinned.
qosResourceManagerFailurePolicies:
  cpu: Wait
  memory: Wait

# Refuse a pod whose CPUs, memory and devices cannot share one NUMA node.
topologyManagerPolicy: single-numa-node
topologyManagerScope: container

# The plugins take the place of these two. Only one of them may write a cpuset.
cpuManagerPolicy: none
memoryManagerPolicy: None
