package resourcemanager

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// The reasons with which the manager fails a pod.
const (
	ReasonRefused       = "ResourcePluginRefused"
	ReasonInvalidAnswer = "ResourcePluginInvalidAnswer"
	ReasonUnavailable   = "ResourcePluginUnavailable"
	// ReasonUnaligned is the topology manager's own reason for hints that do not merge.
	ReasonUnaligned = "TopologyAffinityError"
)

// The reasons of other events. docs/failures.md explains each.
const (
	eventWaiting      = "WaitingForResourcePlugin"
	eventIgnored      = "ResourcePluginIgnored"
	eventUpdateFailed = "ResourceUpdateFailed"
	eventRepaired     = "ResourceRepaired"
	eventContested    = "ResourceConflict"

	eventRegistered    = "ResourcePluginRegistered"
	eventDisconnected  = "ResourcePluginDisconnected"
	eventRejected      = "ResourcePluginRejected"
	eventUnsupported   = "ResourcePluginUnsupportedOption"
	eventNameConflict  = "ResourceNameConflict"
	eventStandingBy    = "ResourcePluginStandingBy"
	eventRetired       = "ResourceRetired"
	eventSetAside      = "ResourceCheckpointSetAside"
	eventMigrated      = "ResourceCheckpointMigrated"
	eventUnitCorrected = "ResourceUnitCorrected"
	eventWriteFailed   = "ResourceCheckpointWriteFailed"
)

// Rejection is why a pod is not admitted, or fails before it ever ran.
type Rejection struct {
	Reason, Message string
}

func (m *Manager) nodeEvent(eventType, reason, message string) {
	m.logger.Info("Resource plugin event", "reason", reason, "message", message)
	m.config.Recorder.Event(m.config.Node, eventType, reason, message)
}

// podEventLocked records a warning, unless it is the last one recorded on that topic.
func (m *Manager) podEventLocked(p *pod, topic, reason, message string) {
	if p.lastEvents[topic] == reason+message {
		return
	}
	p.lastEvents[topic] = reason + message
	m.logger.Info("Resource plugin event", "pod", klog.KRef(p.namespace, p.name), "podUID", p.uid, "reason", reason, "message", message)
	if p.name != "" {
		reference := &v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.namespace, Name: p.name, UID: p.uid}
		m.config.Recorder.Event(reference, v1.EventTypeWarning, reason, message)
	}
}
