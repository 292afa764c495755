image:
  # Where the images of `make images` are. The default suits archives that were
  # imported on each node.
  registry: localhost/kubelet-resource-plugins
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The kubelet's --root-dir.
kubeletRootDir: /var/lib/kubelet

# Select the nodes that run the patched kubelet, and all of those: on a node
# whose failure policies list cpu, pods wait until the plugins run.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists

# Where SELinux is enforcing, the default container_t cannot reach the kubelet's
# folders or sockets. Other nodes ignore this, and null leaves it out.
seLinuxOptions:
  type: spc_t

plugins:
  enabled: true
  # Any of cpu, memory, nic, pcie and disk.
  serve: [cpu, memory]
  # The configuration file of numa-plugins, such as cpu: {reservedCPUs: "0-1"}.
  config: {}
  # With config.cpu.isolation.irqs, mount the host's /run to reach irqbalance.
  # Turn it off if no node runs that.
  irqbalance: true
  # A pod is ready once the kubelet has accepted its plugins, and is restarted
  # if they hang. Turn it off for an image whose numa-plugins has no --probe.
  probes: true
  # Serve Prometheus metrics on this port of each node. 0 opens none.
  metricsPort: 0
  resources:
    requests:
      cpu: 10m
      memory: 32Mi

reporter:
  enabled: true
  # Each needs its CRD, which this chart does not install.
  publish: [NodeResourceTopology, CustomNodeResource]
  pollPeriod: 10s
  # The scheduler's cache needs this under its default settings. It lets the
  # reporter read all pods, since RBAC cannot limit that to one node's.
  watchPods: true
  resources:
    requests:
      cpu: 10m
      memory: 32Mi

alerts:
  # Install the rules of alerts.yaml as a PrometheusRule. It needs the Prometheus
  # Operator's CRD, and the labels that your Prometheus's ruleSelector asks for.
  enabled: false
  labels: {}
