// Package metrics defines the resource manager's Prometheus metrics.
package metrics

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

const (
	subsystem     = "kubelet"
	resourceLabel = "resource_name"
)

// The first three keep the names that they have in the KubeWharf fork.
var (
	Registrations    = counter("resource_plugin_registration_total", "Number of resource plugin registrations.", resourceLabel)
	AllocateDuration = histogram("resource_plugin_alloc_duration_seconds", "Duration of Allocate calls to a resource plugin.")
	HintsDuration    = histogram("resource_plugin_get_hints_duration_seconds", "Duration of GetTopologyHints calls to a resource plugin.")

	Up                = gauge("resource_plugin_up", "Whether a plugin is connected for an owned resource.")
	WaitingContainers = gauge("resource_plugin_waiting_containers", "Number of containers that lack a grant from a resource plugin.")
	Calls             = counter("resource_plugin_calls_total", "Number of calls to resource plugins, by gRPC status code.", resourceLabel, "method", "code")
	RuntimeUpdates    = counter("resource_plugin_runtime_updates_total", "Number of container updates sent to the runtime for resource plugins.", "result")
	CheckpointWrites  = counter("resource_plugin_checkpoint_writes_total", "Number of writes of the resource manager's checkpoint.", "result")
	Warnings          = counter("resource_plugin_warnings_total", "Number of warning events about resource plugins, and of pods that they have failed.", "reason")

	HandoverDuration = metrics.NewHistogram(&metrics.HistogramOpts{
		Subsystem: subsystem, Name: "resource_plugin_handover_duration_seconds", Help: "Time for which a new container waited for others to leave its exclusive CPUs.",
		Buckets: metrics.DefBuckets, StabilityLevel: metrics.ALPHA,
	})
)

// Register adds the metrics to the kubelet's registry.
var Register = sync.OnceFunc(func() {
	legacyregistry.MustRegister(Registrations, AllocateDuration, HintsDuration, Up, WaitingContainers, Calls, RuntimeUpdates, CheckpointWrites, Warnings, HandoverDuration)
	// A series that starts at zero lets rate() see its first increase.
	for _, result := range []string{"success", "error"} {
		RuntimeUpdates.WithLabelValues(result).Add(0)
		CheckpointWrites.WithLabelValues(result).Add(0)
	}
})

// Result returns the result label for an operation's error.
func Result(err error) string {
	if err != nil {
		return "error"
	}
	return "success"
}

func counter(name, help string, labels ...string) *metrics.CounterVec {
	return metrics.NewCounterVec(&metrics.CounterOpts{Subsystem: subsystem, Name: name, Help: help, StabilityLevel: metrics.ALPHA}, labels)
}

func gauge(name, help string) *metrics.GaugeVec {
	return metrics.NewGaugeVec(&metrics.GaugeOpts{Subsystem: subsystem, Name: name, Help: help, StabilityLevel: metrics.ALPHA}, []string{resourceLabel})
}

func histogram(name, help string) *metrics.HistogramVec {
	return metrics.NewHistogramVec(&metrics.HistogramOpts{Subsystem: subsystem, Name: name, Help: help, Buckets: metrics.DefBuckets, StabilityLevel: metrics.ALPHA}, []string{resourceLabel})
}
