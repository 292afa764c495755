package notify

import (
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
)

// initWarnings starts at zero the series that alerts go by. Otherwise increase() would miss the first, and often only, event.
func initWarnings() {
	for _, reason := range []string{
		policy.ReasonRefused, policy.ReasonInvalidAnswer, policy.ReasonUnavailable, policy.ReasonUnaligned,
		Ignored, Contested, Mismatch, Crowded, NotAligned, Rejected, Unsupported, NameConflict, StandingBy, SetAside, UnitCorrected,
	} {
		metrics.Warnings.WithLabelValues(reason).Add(0)
	}
}

func countWarning(reason string) { metrics.Warnings.WithLabelValues(reason).Inc() }
