package plugintest

import (
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
)

// Event is one that the kubelet has recorded.
type Event struct {
	// Pod is a pod's name, or empty for an event about the node.
	Pod             string
	Reason, Message string
}

// Warnings returns the warning events so far, oldest first. They are the only sign
// of a value from Adjust that the kubelet finds invalid, and so does not apply.
func (n *Node) Warnings() []Event {
	n.events.mu.Lock()
	defer n.events.mu.Unlock()
	return slices.Clone(n.events.warnings)
}

// recorder has the one method that the manager calls.
type recorder struct {
	record.EventRecorder

	mu       sync.Mutex
	warnings []Event
}

func (r *recorder) Event(object k8sruntime.Object, eventType, reason, message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if about, ok := object.(*v1.ObjectReference); ok && eventType == v1.EventTypeWarning {
		r.warnings = append(r.warnings, Event{Pod: about.Name, Reason: reason, Message: message})
	}
}
