// Package upstream runs Kubernetes' own node suite in the testbed, and checks
// that our kubelet passes whatever the unpatched one does. `make
// test-upstream-node` builds what it needs and runs it.
package upstream
