# Chart values for a cluster in which some nodes run the patched kubelet, with
# the topology-aware scheduler plugin and without Katalyst.
image:
  registry: registry.example.com/kubelet-resource-plugins
  pullSecrets: [registry-credentials]
nodeSelector:
  example.com/resource-plugins: "true"
plugins:
  serve: [cpu, memory, nic]
  config:
    cpu:
      reservedCPUs: "0-1"
      wholeCores: true
reporter:
  publish: [NodeResourceTopology]
