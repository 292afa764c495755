# Run by `make verify-deploy`. Each fault must fire its own alert and no other, and ordinary life none.
rule_files: [chart/alerts.yaml]
tests:
  - name: a rolling update, a refused pod and a full zone
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_up{resource_name="cpu"}', values: 1x10 0 1x19}
      - {series: 'kubelet_resource_plugin_waiting_containers{resource_name="cpu"}', values: 0x10 3 0x19}
      - {series: 'kubelet_resource_plugin_calls_total{resource_name="cpu",method="WatchUpdates",code="Unavailable"}', values: 1x10 2x20}
      - {series: 'kubelet_resource_plugin_calls_total{resource_name="cpu",method="Allocate",code="Unknown"}', values: 0+1x30}
      - {series: 'kubelet_resource_plugin_calls_total{resource_name="cpu",method="RemovePod",code="OK"}', values: 0+1x30}
      - {series: 'kubelet_resource_plugin_runtime_updates_total{result="error"}', values: 0x10 1x20}
      - {series: 'kubelet_resource_plugin_checkpoint_writes_total{result="error"}', values: 0x30}
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourcePluginRefused"}', values: 0x10 1x20}
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourceRepaired"}', values: 0x10 1x20}
      - {series: 'resource_plugin_registered{resource_name="cpu"}', values: 1x10 0 1x19}
      - {series: 'resource_plugin_zone_used{resource_name="cpu",numa_node="0"}', values: 4x30}
      - {series: 'resource_plugin_zone_allocatable{resource_name="cpu",numa_node="0"}', values: 4x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}
  - name: ResourcePluginDown
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_up{resource_name="cpu"}', values: 1x20 0x10}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginDown"}', value: 1}]}
  - name: ResourcePluginContainersWait
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_waiting_containers{resource_name="cpu"}', values: 0x10 2x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginContainersWait"}', value: 1}]}
  - name: ResourcePluginCallsFail
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_calls_total{resource_name="cpu",method="Allocate",code="DeadlineExceeded"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginCallsFail"}', value: 1}]}
  - name: ResourcePluginSlow
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_alloc_duration_seconds_bucket{resource_name="cpu",le="2.5"}', values: 0x30}
      - {series: 'kubelet_resource_plugin_alloc_duration_seconds_bucket{resource_name="cpu",le="5"}', values: 0+1x30}
      - {series: 'kubelet_resource_plugin_alloc_duration_seconds_bucket{resource_name="cpu",le="+Inf"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginSlow"}', value: 1}]}
  - name: ResourcePluginFailsPods
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="TopologyAffinityError"}', values: 0x20 1+1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginFailsPods"}', value: 1}]}
  - name: ResourcePluginIgnored
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourcePluginIgnored"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginIgnored"}', value: 1}]}
  - name: ResourcePluginAnswersWrongly
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourceReportMismatch"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginAnswersWrongly"}', value: 1}]}
  - name: ResourcePluginMisconfigured
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourcePluginRejected"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginMisconfigured"}', value: 1}]}
  - name: ResourcePluginStandsBy
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourcePluginStandingBy"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginStandsBy"}', value: 1}]}
  - name: ResourceCheckpointWritesFail
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_checkpoint_writes_total{result="error"}', values: 0x20 60+60x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourceCheckpointWritesFail"}', value: 1}]}
  - name: ResourceCheckpointSetAside
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourceCheckpointSetAside"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourceCheckpointSetAside"}', value: 1}]}
  - name: ResourceUpdatesFail
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_runtime_updates_total{result="error"}', values: 0+2x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourceUpdatesFail"}', value: 1}]}
  - name: ExclusiveCPUsInUse
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ExclusiveCPUsInUse"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ExclusiveCPUsInUse"}', value: 1}]}
  - name: ResourceConflict
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourceConflict"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourceConflict"}', value: 1}]}
  - name: ResourceUnitCorrected
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_warnings_total{reason="ResourceUnitCorrected"}', values: 0x20 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourceUnitCorrected"}', value: 1}]}
  - name: ResourceResizesPending
    interval: 1m
    input_series:
      - {series: 'kubelet_pod_pending_resizes{reason="deferred",priority_bucket="normal"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourceResizesPending"}', value: 1}]}
  - name: ResourcePluginNotRegistered
    interval: 1m
    input_series:
      - {series: 'resource_plugin_registered{resource_name="cpu"}', values: 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginNotRegistered"}', value: 1}]}
  - name: ResourcePluginZoneOvercommitted
    interval: 1m
    input_series:
      - {series: 'resource_plugin_zone_used{resource_name="cpu",numa_node="0"}', values: 4x30}
      - {series: 'resource_plugin_zone_allocatable{resource_name="cpu",numa_node="0"}', values: 4x10 3x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginZoneOvercommitted"}', value: 1}]}
  - name: a release that keeps failing
    interval: 1m
    input_series:
      - {series: 'kubelet_resource_plugin_calls_total{resource_name="cpu",method="RemovePod",code="Unknown"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ResourcePluginCallsFail"}', value: 1}]}
