# Three pods with two CPUs of their own each. A topology-aware scheduler sends
# them only to nodes where one NUMA node has room.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pinned
spec:
  replicas: 3
  selector:
    matchLabels:
      app: pinned
  template:
    metadata:
      labels:
        app: pinned
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:1
          command: [sh, -c, "grep _allowed_list /proc/self/status; exec sleep 86400"]
          resources:
            limits:
              cpu: 2
              memory: 64Mi
