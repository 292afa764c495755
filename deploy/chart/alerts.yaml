# Prometheus rules for the faults in docs/failures.md.
groups:
  # From the kubelet's /metrics, for any plugin.
  - name: kubelet-resource-plugins
    rules:
      - alert: ResourcePluginDown
        expr: kubelet_resource_plugin_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No plugin serves {{ $labels.resource_name }} on {{ $labels.instance }}
          description: New pods that need it wait or fail. Start the plugin, or retire the resource if it is gone for good.
      - alert: ResourcePluginContainersWait
        expr: kubelet_resource_plugin_waiting_containers > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Containers on {{ $labels.instance }} lack a grant of {{ $labels.resource_name }}
          description: On the node, resourcectl pods --waiting says why.
      - alert: ResourcePluginCallsFail
        expr: |
          sum without (code) (
            rate(kubelet_resource_plugin_calls_total{code=~"DeadlineExceeded|Unavailable"}[5m])
            or rate(kubelet_resource_plugin_calls_total{method="RemovePod", code!~"OK|Unimplemented"}[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} keeps failing for {{ $labels.resource_name }} on {{ $labels.instance }}"
          description: The plugin hangs, or cannot do its work or write its state. Read its log, or restart it.
      - alert: ResourcePluginSlow
        expr: |
          histogram_quantile(0.5, rate(kubelet_resource_plugin_alloc_duration_seconds_bucket[15m])) > 2
          or histogram_quantile(0.5, rate(kubelet_resource_plugin_get_hints_duration_seconds_bucket[15m])) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The plugin for {{ $labels.resource_name }} on {{ $labels.instance }} takes longer than admission waits
          description: Its pods start late. Read its log, and check the disk that holds its state.
      - alert: ResourcePluginFailsPods
        expr: |
          sum without (reason) (
            increase(kubelet_resource_plugin_warnings_total{reason=~"ResourcePluginRefused|ResourcePluginUnavailable|TopologyAffinityError"}[30m])
          ) > 3
        labels: {severity: warning}
        annotations:
          summary: Resource plugins keep failing pods on {{ $labels.instance }}
          description: The pods' status gives the cause. If they do not fit, use a scheduler that knows the node's topology.
      - alert: ResourcePluginIgnored
        expr: increase(kubelet_resource_plugin_warnings_total{reason="ResourcePluginIgnored"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A pod on {{ $labels.instance }} has gone on without a grant
          description: The pod's event ResourcePluginIgnored gives the cause.
      - alert: ResourcePluginAnswersWrongly
        expr: increase(kubelet_resource_plugin_warnings_total{reason=~"ResourcePluginInvalidAnswer|ResourceReportMismatch"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A plugin on {{ $labels.instance }} has given an answer that the kubelet cannot use
          description: See the event {{ $labels.reason }}, on a pod or on the node. resourcectl check helps to find the fault.
      - alert: ResourcePluginMisconfigured
        expr: increase(kubelet_resource_plugin_warnings_total{reason=~"ResourcePluginRejected|ResourceNameConflict|ResourcePluginUnsupportedOption"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The kubelet on {{ $labels.instance }} has refused a plugin, or part of one
          description: See the node's event {{ $labels.reason }}.
      - alert: ResourcePluginStandsBy
        expr: increase(kubelet_resource_plugin_warnings_total{reason="ResourcePluginStandingBy"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: A plugin on {{ $labels.instance }} stands by for a static manager
          description: It allocates nothing until that manager is turned off. resourcectl plugins names the setting.
      - alert: ResourceCheckpointWritesFail
        expr: increase(kubelet_resource_plugin_checkpoint_writes_total{result="error"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The kubelet on {{ $labels.instance }} cannot save grants
          description: No new pod gets one. Free space below the kubelet's root directory.
      - alert: ResourceCheckpointSetAside
        expr: increase(kubelet_resource_plugin_warnings_total{reason="ResourceCheckpointSetAside"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The kubelet on {{ $labels.instance }} could not use its checkpoint
          description: Grants are rebuilt from the plugins. Check the disk, and then delete the copy that the event names.
      - alert: ResourceUpdatesFail
        expr: increase(kubelet_resource_plugin_runtime_updates_total{result="error"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The runtime on {{ $labels.instance }} keeps refusing a plugin's values
          description: See the pod's event ResourceUpdateFailed.
      - alert: ExclusiveCPUsInUse
        expr: increase(kubelet_resource_plugin_warnings_total{reason="ExclusiveCPUsInUse"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A container on {{ $labels.instance }} could not be moved off another's exclusive CPUs
          description: The owner's event ExclusiveCPUsInUse names it. Look at its shim, or delete its pod.
      - alert: ResourceConflict
        expr: increase(kubelet_resource_plugin_warnings_total{reason="ResourceConflict"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.instance }} keeps overwriting a plugin's values
          description: See the pod's event ResourceConflict, and stop the other writer, which is often an NRI plugin.
      - alert: ResourceUnitCorrected
        expr: increase(kubelet_resource_plugin_warnings_total{reason="ResourceUnitCorrected"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: The runtime on {{ $labels.instance }} gives systemd wrong values
          description: The kubelet corrects them a moment late. Upgrade the runtime.
      - alert: ResourceResizesPending
        expr: sum without (priority_bucket) (kubelet_pod_pending_resizes) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A resize on {{ $labels.instance }} is {{ $labels.reason }}
          description: The pod's condition PodResizePending says why, which may be a plugin. Make room, or undo the resize.
  # From the metrics port of a plugin on the SDK.
  - name: resource-plugin-sdk
    rules:
      - alert: ResourcePluginNotRegistered
        expr: resource_plugin_registered == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The kubelet has not accepted the plugin for {{ $labels.resource_name }} on {{ $labels.instance }}
          description: The plugin's log and its readiness probe say why. The kubelet may lack the patches or the feature gate.
      - alert: ResourcePluginZoneOvercommitted
        expr: resource_plugin_zone_used > resource_plugin_zone_allocatable * 1.000001
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods hold more {{ $labels.resource_name }} than NUMA node {{ $labels.numa_node }} of {{ $labels.instance }} has
          description: A link has slowed, hardware has gone, or more was reserved. Move a pod elsewhere.
