// Package notify tells operators what the manager does, in events and in the log.
package notify

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	eventrecord "k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/explain"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
)

// The reasons of events, apart from those with which pods fail. docs/failures.md explains each.
const (
	Waiting      = "WaitingForResourcePlugin"
	Ignored      = "ResourcePluginIgnored"
	UpdateFailed = "ResourceUpdateFailed"
	Repaired     = "ResourceRepaired"
	Contested    = "ResourceConflict"
	Mismatch     = "ResourceReportMismatch"
	Crowded      = "ExclusiveCPUsInUse"
	NotAligned   = "TopologyPreferenceNotMet"

	Registered    = "ResourcePluginRegistered"
	Disconnected  = "ResourcePluginDisconnected"
	Rejected      = "ResourcePluginRejected"
	Unsupported   = "ResourcePluginUnsupportedOption"
	NameConflict  = "ResourceNameConflict"
	StandingBy    = "ResourcePluginStandingBy"
	Retired       = "ResourceRetired"
	SetAside      = "ResourceCheckpointSetAside"
	Migrated      = "ResourceCheckpointMigrated"
	UnitCorrected = "ResourceUnitCorrected"
	WriteFailed   = "ResourceCheckpointWriteFailed"
)

// Notifier records events, and keeps a pod's from repeating.
type Notifier struct {
	logger   klog.Logger
	recorder eventrecord.EventRecorder
	node     *v1.ObjectReference
	// Decisions is for those who ask why a pod is where it is.
	Decisions explain.Log
	// last holds each pod's latest event, by topic.
	last map[types.UID]map[string]string
}

// New returns a Notifier for a node.
func New(logger klog.Logger, recorder eventrecord.EventRecorder, node *v1.ObjectReference) *Notifier {
	initWarnings()
	return &Notifier{logger: logger, recorder: recorder, node: node, last: map[types.UID]map[string]string{}}
}

// Node records an event about the node. It needs no lock.
func (n *Notifier) Node(eventType, reason, message string) {
	n.logger.Info("Resource plugin event", "reason", reason, "message", message)
	if eventType == v1.EventTypeWarning {
		countWarning(reason)
	}
	n.recorder.Event(n.node, eventType, reason, message)
}

// Pod records a warning about a pod, unless it is the last one on that topic.
func (n *Notifier) Pod(p *record.Pod, topic, reason, message string) {
	if n.warn(p, topic, reason, message) {
		n.Log(p).Info("Resource plugin event", "reason", reason, "message", message)
	}
}

func (n *Notifier) warn(p *record.Pod, topic, reason, message string) bool {
	if n.last[p.UID][topic] == reason+message {
		return false
	}
	if n.last[p.UID] == nil {
		n.last[p.UID] = map[string]string{}
	}
	n.last[p.UID][topic] = reason + message
	countWarning(reason)
	if p.Name != "" {
		n.recorder.Event(&v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID}, v1.EventTypeWarning, reason, message)
	}
	return true
}

// Resolved lets a pod's last warning on a topic be recorded again.
func (n *Notifier) Resolved(p *record.Pod, topic string) { delete(n.last[p.UID], topic) }

// Forget drops what was recorded about a pod.
func (n *Notifier) Forget(uid types.UID) {
	delete(n.last, uid)
	n.Decisions.Ended(uid)
}

// Log returns a logger that names a pod.
func (n *Notifier) Log(p *record.Pod) klog.Logger {
	return klog.LoggerWithValues(n.logger, "pod", klog.KRef(p.Namespace, p.Name), "podUID", p.UID)
}
