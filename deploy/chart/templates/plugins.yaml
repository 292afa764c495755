{{- if .Values.plugins.enabled }}
{{- $program := list . "numa-plugins" }}
{{- $hostFolders := include "resourceplugins.hostFolders" . | fromYaml }}
{{- /* An upgrade with --reuse-values has no value for these two. */}}
{{- $probes := ne (toString .Values.plugins.probes) "false" }}
{{- $metricsPort := .Values.plugins.metricsPort | default 0 | int }}
{{- $health := "--health-address=/run/numa-plugins/health.sock" }}
# The plugins never call the API server, so this account has no role and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "resourceplugins.metadata" $program | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "resourceplugins.metadata" $program | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "resourceplugins.labels" $program | nindent 6 }}
  # The old pod stays until the kubelet has accepted the new one, so an update
  # leaves no gap and a bad configuration never replaces a good one.
  {{- if not $probes }}
  # Only in place of the probe: with it, a surge over several nodes can stall.
  minReadySeconds: 10
  {{- end }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- include "resourceplugins.labels" $program | nindent 8 }}
      annotations:
        # Not a ConfigMap: each pod keeps the configuration that it was made
        # with, and a change is rolled out, and back, like any other.
        resource-plugins.kubeletresourceplugins.github.io/config: {{ toJson .Values.plugins.config | quote }}
        {{- if $metricsPort }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote $metricsPort }}
        {{- end }}
    spec:
      {{- include "resourceplugins.pod" $program | nindent 6 }}
      # The plugins must see the node's NICs, and must start before a pod network
      # whose own pods may be waiting for them. They declare no port, which would
      # keep the new pod of an update from being scheduled beside the old one.
      hostNetwork: true
      containers:
        - {{ include "resourceplugins.container" $program | indent 10 | trim }}
          args:
            - --plugins={{ join "," .Values.plugins.serve }}
            - --config=/etc/numa-plugins/config.json
            {{- if $hostFolders }}
            - --host-root=/host
            {{- end }}
            {{- if $metricsPort }}
            - --metrics-address=:{{ $metricsPort }}
            {{- end }}
            {{- if $probes }}
            - {{ $health }}
          # A socket is the pod's own, whereas a port could be the old pod's.
          # Each probe waits up to 10 s for a good answer.
          readinessProbe:
            exec:
              command: [numa-plugins, --probe=ready, {{ $health }}]
            periodSeconds: 30
            timeoutSeconds: 25
          livenessProbe:
            exec:
              command: [numa-plugins, --probe=live, {{ $health }}]
            periodSeconds: 60
            timeoutSeconds: 25
            {{- end }}
          resources:
            {{- toYaml .Values.plugins.resources | nindent 12 }}
          volumeMounts:
            - name: config
              mountPath: /etc/numa-plugins
              readOnly: true
            - name: sockets
              mountPath: /var/lib/kubelet/plugins_registry
            - name: state
              mountPath: /var/lib/kubelet/plugins/numa-plugins
            - name: health
              mountPath: /run/numa-plugins
            {{- range $name, $folder := $hostFolders }}
            - name: {{ $name }}
              mountPath: /host{{ $folder.hostPath.path }}
              {{- with $folder.mount }}
              {{- toYaml . | nindent 14 }}
              {{- end }}
            {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.json
                fieldRef:
                  fieldPath: metadata.annotations['resource-plugins.kubeletresourceplugins.github.io/config']
        - name: sockets
          hostPath:
            path: {{ printf "%s/plugins_registry" .Values.kubeletRootDir | clean | quote }}
            type: Directory
        - name: state
          hostPath:
            path: {{ printf "%s/plugins/numa-plugins" .Values.kubeletRootDir | clean | quote }}
            type: DirectoryOrCreate
        - name: health
          emptyDir: {}
        {{- range $name, $folder := $hostFolders }}
        - name: {{ $name }}
          hostPath:
            {{- toYaml $folder.hostPath | nindent 12 }}
        {{- end }}
{{- end }}
