// Package v1alpha1 holds the fields and services that the patched kubelet adds
// to its pod-resources socket.
package v1alpha1
