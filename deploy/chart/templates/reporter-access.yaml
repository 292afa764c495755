{{- if .Values.reporter.enabled }}
{{- $program := list . "topology-reporter" }}
{{- $name := include "resourceplugins.name" $program }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "resourceplugins.metadata" $program | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "resourceplugins.clusterMetadata" $program | nindent 2 }}
rules:
  # For the owner reference that removes an object with its Node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- if has "NodeResourceTopology" .Values.reporter.publish }}
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, list, watch, create, patch]
  {{- if .Values.reporter.watchPods }}
  # For the fingerprint that the scheduler's cache checks.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- end }}
  {{- end }}
  {{- if has "CustomNodeResource" .Values.reporter.publish }}
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources]
    verbs: [get, list, watch, create]
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "resourceplugins.clusterMetadata" $program | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
---
# RBAC cannot say "only your own node's object". This does, with the node name
# that the API server puts in each pod's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "resourceplugins.clusterMetadata" $program | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [topology.node.k8s.io, node.katalyst.kubewharf.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [noderesourcetopologies, customnoderesources, customnoderesources/status]
  matchConditions:
    - name: is-the-reporter
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  validations:
    - expression: object.metadata.name in request.userInfo.extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: a topology reporter may write only the objects of its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "resourceplugins.clusterMetadata" $program | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
