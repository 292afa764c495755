{{/* Each template takes a list of the root context and a program's name. */}}

{{- define "resourceplugins.name" -}}
{{ printf "%s-%s" (first .).Release.Name (last .) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "resourceplugins.labels" -}}
app.kubernetes.io/name: {{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{- define "resourceplugins.clusterMetadata" -}}
name: {{ include "resourceplugins.name" . }}
labels:
  {{- include "resourceplugins.labels" . | nindent 2 }}
{{- end }}

{{- define "resourceplugins.metadata" -}}
{{ include "resourceplugins.clusterMetadata" . }}
namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "resourceplugins.pod" -}}
{{- $values := (first .).Values -}}
# The kubelet never makes a pod of this class wait for a plugin.
priorityClassName: system-node-critical
serviceAccountName: {{ include "resourceplugins.name" . }}
enableServiceLinks: false
{{- with $values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "resourceplugins.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ printf "%s/%s:%s" $root.Values.image.registry (last .) ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  # The kubelet's folders belong to root. No capability is needed.
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
  {{- with $root.Values.seLinuxOptions }}
  seLinuxOptions:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
