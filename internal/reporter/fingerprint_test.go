package reporter

import (
	"testing"

	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

func TestWhichPodsAreSigned(t *testing.T) {
	for name, test := range map[string]struct {
		// phase is empty if the API server has no such pod.
		phase          v1.PodPhase
		listed, signed bool
	}{
		"running or terminating":                  {phase: v1.PodRunning, listed: true, signed: true},
		"in an unknown phase":                     {phase: v1.PodUnknown, listed: true, signed: true},
		"finished":                                {phase: v1.PodSucceeded, signed: true},
		"finished since the kubelet was read":     {phase: v1.PodSucceeded, listed: true, signed: true},
		"refused at admission":                    {phase: v1.PodFailed, signed: true},
		"pending and admitted":                    {phase: v1.PodPending, listed: true},
		"pending and not yet seen by the kubelet": {phase: v1.PodPending},
		"static, with no mirror pod":              {listed: true},
		"running, but missing from the zones":     {phase: v1.PodRunning},
	} {
		t.Run(name, func(t *testing.T) {
			r := reportOf("other")
			if test.listed {
				r = reportOf("pod", "other")
			}
			r.phases = podPhases{podName("other"): v1.PodRunning}
			if test.phase != "" {
				r.phases[podName("pod")] = test.phase
			}
			want := signatureOf("other")
			if test.signed {
				want = signatureOf("other", "pod")
			}
			if got := r.fingerprint(); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestWithoutPhasesTheKubeletsPodsAreSigned(t *testing.T) {
	if got, want := reportOf("a", "b").fingerprint(), signatureOf("a", "b"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func podName(name string) zones.PodName {
	return zones.PodName{Namespace: "ns", Name: name}
}

func signatureOf(pods ...string) string {
	signed := podfingerprint.NewFingerprint(len(pods))
	for _, pod := range pods {
		_ = signed.Add("ns", pod)
	}
	return signed.Sign()
}
