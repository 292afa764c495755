{{- if .Values.reporter.enabled }}
{{- $program := list . "topology-reporter" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "resourceplugins.metadata" $program | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "resourceplugins.labels" $program | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "resourceplugins.labels" $program | nindent 8 }}
    spec:
      {{- include "resourceplugins.pod" $program | nindent 6 }}
      containers:
        - {{ include "resourceplugins.container" $program | indent 10 | trim }}
          args:
            - --publish={{ join "," .Values.reporter.publish }}
            - --poll-period={{ .Values.reporter.pollPeriod }}
            {{- if not .Values.reporter.watchPods }}
            - --watch-pods=false
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            {{- toYaml .Values.reporter.resources | nindent 12 }}
          volumeMounts:
            # The folder, since a restarted kubelet makes a new socket.
            - name: pod-resources
              mountPath: /var/lib/kubelet/pod-resources
              readOnly: true
      volumes:
        - name: pod-resources
          hostPath:
            path: {{ printf "%s/pod-resources" .Values.kubeletRootDir | clean | quote }}
            type: Directory
{{- end }}
