# Rendered from deploy/chart with its default values by `make manifests`. Do not edit.
---
# Source: kubelet-resource-plugins/templates/plugins.yaml
# The plugins never call the API server, so this account has no role and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: resource-plugins-numa-plugins
  labels:
    app.kubernetes.io/name: numa-plugins
    app.kubernetes.io/instance: "resource-plugins"
  namespace: "kube-system"
automountServiceAccountToken: false
---
# Source: kubelet-resource-plugins/templates/reporter-access.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: resource-plugins-topology-reporter
  labels:
    app.kubernetes.io/name: topology-reporter
    app.kubernetes.io/instance: "resource-plugins"
  namespace: "kube-system"
---
# Source: kubelet-resource-plugins/templates/reporter-access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resource-plugins-topology-reporter
  labels:
    app.kubernetes.io/name: topology-reporter
    app.kubernetes.io/instance: "resource-plugins"
rules:
  # For the owner reference that removes an object with its Node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, list, watch, create, patch]
  # For the fingerprint that the scheduler's cache checks.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources]
    verbs: [get, list, watch, create]
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources/status]
    verbs: [patch]
---
# Source: kubelet-resource-plugins/templates/reporter-access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resource-plugins-topology-reporter
  labels:
    app.kubernetes.io/name: topology-reporter
    app.kubernetes.io/instance: "resource-plugins"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: resource-plugins-topology-reporter
subjects:
  - kind: ServiceAccount
    name: resource-plugins-topology-reporter
    namespace: "kube-system"
---
# Source: kubelet-resource-plugins/templates/plugins.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: resource-plugins-numa-plugins
  labels:
    app.kubernetes.io/name: numa-plugins
    app.kubernetes.io/instance: "resource-plugins"
  namespace: "kube-system"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: numa-plugins
      app.kubernetes.io/instance: "resource-plugins"
  # The old pod stays until the kubelet has accepted the new one, so an update
  # leaves no gap and a bad configuration never replaces a good one.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: numa-plugins
        app.kubernetes.io/instance: "resource-plugins"
      annotations:
        # Not a ConfigMap: each pod keeps the configuration that it was made
        # with, and a change is rolled out, and back, like any other.
        resource-plugins.kubeletresourceplugins.github.io/config: "{}"
    spec:
      # The kubelet never makes a pod of this class wait for a plugin.
      priorityClassName: system-node-critical
      serviceAccountName: resource-plugins-numa-plugins
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # The plugins must see the node's NICs, and must start before a pod network
      # whose own pods may be waiting for them. They declare no port, which would
      # keep the new pod of an update from being scheduled beside the old one.
      hostNetwork: true
      containers:
        - name: numa-plugins
          image: "localhost/kubelet-resource-plugins/numa-plugins:0.1.0"
          imagePullPolicy: IfNotPresent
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
            seLinuxOptions:
              type: spc_t
          args:
            - --plugins=cpu,memory
            - --config=/etc/numa-plugins/config.json
            - --health-address=/run/numa-plugins/health.sock
          # A socket is the pod's own, whereas a port could be the old pod's.
          # Each probe waits up to 10 s for a good answer.
          readinessProbe:
            exec:
              command: [numa-plugins, --probe=ready, --health-address=/run/numa-plugins/health.sock]
            periodSeconds: 30
            timeoutSeconds: 25
          livenessProbe:
            exec:
              command: [numa-plugins, --probe=live, --health-address=/run/numa-plugins/health.sock]
            periodSeconds: 60
            timeoutSeconds: 25
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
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
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.json
                fieldRef:
                  fieldPath: metadata.annotations['resource-plugins.kubeletresourceplugins.github.io/config']
        - name: sockets
          hostPath:
            path: "/var/lib/kubelet/plugins_registry"
            type: Directory
        - name: state
          hostPath:
            path: "/var/lib/kubelet/plugins/numa-plugins"
            type: DirectoryOrCreate
        - name: health
          emptyDir: {}
---
# Source: kubelet-resource-plugins/templates/reporter.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: resource-plugins-topology-reporter
  labels:
    app.kubernetes.io/name: topology-reporter
    app.kubernetes.io/instance: "resource-plugins"
  namespace: "kube-system"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: topology-reporter
      app.kubernetes.io/instance: "resource-plugins"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: topology-reporter
        app.kubernetes.io/instance: "resource-plugins"
    spec:
      # The kubelet never makes a pod of this class wait for a plugin.
      priorityClassName: system-node-critical
      serviceAccountName: resource-plugins-topology-reporter
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: topology-reporter
          image: "localhost/kubelet-resource-plugins/topology-reporter:0.1.0"
          imagePullPolicy: IfNotPresent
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
            seLinuxOptions:
              type: spc_t
          args:
            - --publish=NodeResourceTopology,CustomNodeResource
            - --poll-period=10s
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            # The folder, since a restarted kubelet makes a new socket.
            - name: pod-resources
              mountPath: /var/lib/kubelet/pod-resources
              readOnly: true
      volumes:
        - name: pod-resources
          hostPath:
            path: "/var/lib/kubelet/pod-resources"
            type: Directory
---
# Source: kubelet-resource-plugins/templates/reporter-access.yaml
# RBAC cannot say "only your own node's object". This does, with the node name
# that the API server puts in each pod's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: resource-plugins-topology-reporter
  labels:
    app.kubernetes.io/name: topology-reporter
    app.kubernetes.io/instance: "resource-plugins"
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
      expression: request.userInfo.username == "system:serviceaccount:kube-system:resource-plugins-topology-reporter"
  validations:
    - expression: object.metadata.name in request.userInfo.extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: a topology reporter may write only the objects of its own node
      reason: Forbidden
---
# Source: kubelet-resource-plugins/templates/reporter-access.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: resource-plugins-topology-reporter
  labels:
    app.kubernetes.io/name: topology-reporter
    app.kubernetes.io/instance: "resource-plugins"
spec:
  policyName: resource-plugins-topology-reporter
  validationActions: [Deny]
