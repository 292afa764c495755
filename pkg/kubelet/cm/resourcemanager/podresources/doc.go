// Package podresources adds the resource plugins' data and services to the
// kubelet's pod-resources server.
//
// The added fields travel as unknown fields of upstream's messages, so
// k8s.io/kubelet's API stays as it is and its clients skip them.
package podresources
