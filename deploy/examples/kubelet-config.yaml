# Copy this to /etc/kubelet-resource-plugins/50-resource-plugins.conf, where it
# overrides the kubelet's own configuration. Only names that end in .conf are read.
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
# That policy takes no options, so this removes any that the node has.
cpuManagerPolicyOptions: null
memoryManagerPolicy: None
