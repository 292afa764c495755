{{- if (.Values.alerts).enabled }}
{{- $name := list . "alerts" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "resourceplugins.name" $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.Values.alerts.labels | default dict) (include "resourceplugins.labels" $name | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
{{- end }}
