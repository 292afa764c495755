package policy

import "github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"

// The reasons with which a pod is failed.
const (
	ReasonRefused       = "ResourcePluginRefused"
	ReasonInvalidAnswer = "ResourcePluginInvalidAnswer"
	ReasonUnavailable   = "ResourcePluginUnavailable"
	ReasonUnaligned     = "TopologyAffinityError"
)

// Rejection is why a pod is not admitted, or fails before it ever ran.
type Rejection struct {
	Reason, Message string
}

// Reason returns what a pod fails with for a cause, or "" for a fault that may pass.
func Reason(cause record.Cause) string {
	switch cause {
	case record.HintsRefused, record.AllocateRefused:
		return ReasonRefused
	case record.Unaligned:
		return ReasonUnaligned
	case record.InvalidAnswer, record.Misaligned:
		return ReasonInvalidAnswer
	}
	return ""
}

// Circumstances are those in which an attempt has failed.
type Circumstances struct {
	// MayHaveRun means that the pod has started, or that the runtime has yet to say.
	MayHaveRun bool
	// FailsInOutage is that of the Facts, for any plugin in the failure.
	FailsInOutage bool
	// RoomMayAppear means that those plugins held something that they have given
	// up since, or may soon.
	RoomMayAppear bool
}

// Judge returns how a pod fails after an attempt, or nil if it waits and is tried again.
func Judge(f *record.Failure, c Circumstances) *Rejection {
	switch reason := Reason(f.Cause); {
	case f.Cause == record.NoCheckpoint && c.FailsInOutage:
		return &Rejection{ReasonUnavailable, f.Err.Error()}
	case reason == "", c.MayHaveRun, c.RoomMayAppear && reason != ReasonInvalidAnswer:
		return nil
	default:
		return &Rejection{reason, f.Err.Error()}
	}
}
