{{/* The host's folders that the settings of cpu.isolation and disk need, by volume name. It takes the root context. */}}

{{- define "resourceplugins.hostFolders" -}}
{{- $plugins := .Values.plugins }}
{{- $isolation := dig "cpu" "isolation" dict ($plugins.config | default dict) | default dict }}
{{- if has "disk" $plugins.serve }}
# It holds only links, so no device can be opened through it.
host-disks:
  hostPath: {path: /dev/disk, type: DirectoryOrCreate}
  mount: {readOnly: true}
{{- end }}
{{- if has "cpu" $plugins.serve }}
{{- $on := dict }}
{{- range $key, $value := $isolation }}
{{- $_ := set $on $key (has (toString $value | lower) (list "true" "yes" "on")) }}
{{- end }}
{{- if $on.irqs }}
host-irqs:
  hostPath: {path: /proc/irq, type: Directory}
{{- end }}
{{- /* An upgrade with --reuse-values has no value for irqbalance. */}}
{{- if and $on.irqs (ne (toString $plugins.irqbalance) "false") }}
# irqbalance's own folder is made anew when it restarts, which a mount of that would miss.
host-run:
  hostPath: {path: /run, type: Directory}
  # Without propagation, the pod would keep other pods' file systems mounted.
  mount: {readOnly: true, mountPropagation: HostToContainer}
{{- else if $on.systemSlices }}
host-systemd:
  # A node without systemd must still get its plugins.
  hostPath: {path: /run/systemd, type: DirectoryOrCreate}
  mount: {readOnly: true, mountPropagation: HostToContainer}
{{- end }}
{{- if $on.workqueues }}
host-workqueues:
  hostPath: {path: /sys/devices/virtual/workqueue, type: Directory}
{{- end }}
{{- if not (has (toString $isolation.minWakeupLatency | lower) (list "<nil>" "false" "no" "off")) }}
host-cpus:
  hostPath: {path: /sys/devices/system/cpu, type: Directory}
{{- end }}
{{- end }}
{{- end }}
