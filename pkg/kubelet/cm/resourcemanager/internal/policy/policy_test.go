package policy

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func annotated(pairs ...string) v1.Pod {
	pod := v1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}}}
	for i := 0; i < len(pairs); i += 2 {
		pod.Annotations[pairs[i]] = pairs[i+1]
	}
	return pod
}

func TestTreat(t *testing.T) {
	const source, level, nic = "kubernetes.io/config.source", pluginapi.AnnotationQoSLevel, "example.com/nic"
	daemon := v1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet"}}}}
	plain, exempt := [...]Treatment{WaitsInOutage, FailsInOutage, StartsIfRefused}, [...]Treatment{Exempt, Exempt, Exempt}
	for name, tc := range map[string]struct {
		pod       v1.Pod
		resource  string
		requested bool
		// want is for Wait, Reject and Ignore.
		want [3]Treatment
	}{
		"plain":                  {annotated(source, "api"), "cpu", true, plain},
		"shared":                 {annotated(level, pluginapi.QoSLevelShared), "cpu", true, plain},
		"dedicated":              {annotated(level, pluginapi.QoSLevelDedicated), "cpu", true, [...]Treatment{WaitsInOutage, FailsInOutage, WaitsInOutage}},
		"critical":               {v1.Pod{Spec: v1.PodSpec{PriorityClassName: "system-node-critical"}}, nic, true, exempt},
		"skips admission":        {annotated(pluginapi.AnnotationSkipAdmission, "true"), nic, true, exempt},
		"daemon, only seen":      {daemon, "cpu", false, exempt},
		"daemon, with a request": {daemon, nic, true, plain},
		"static":                 {annotated(source, "file"), "hugepages-2Mi", true, [...]Treatment{StartsInOutage, StartsInOutage, StartsIfRefused}},
		"static, only seen":      {annotated(source, "http"), nic, false, [...]Treatment{StartsInOutage, StartsInOutage, StartsIfRefused}},
		"static, with a NIC":     {annotated(source, "file"), nic, true, [...]Treatment{WaitsInOutage, WaitsInOutage, StartsIfRefused}},
		"static and dedicated":   {annotated(source, "file", level, pluginapi.QoSLevelDedicated), "cpu", true, [...]Treatment{WaitsInOutage, WaitsInOutage, WaitsInOutage}},
	} {
		needs := []request.Need{{Resource: tc.resource, Name: tc.resource, Requested: tc.requested}}
		for i, policy := range []FailurePolicy{Wait, Reject, Ignore} {
			assert.Equal(t, tc.want[i], Treat(&tc.pod, needs, tc.resource, policy), "%s under %s", name, policy)
		}
	}
}

func TestAction(t *testing.T) {
	for name, tc := range map[string]struct {
		facts Facts
		stuck bool
		want  Action
	}{
		"up":                          {Facts{Treatment: FailsInOutage, New: true}, false, Ask},
		"down, Reject":                {Facts{Treatment: FailsInOutage, New: true, Down: true}, false, Fail},
		"registering, Reject":         {Facts{Treatment: FailsInOutage, New: true, Down: true, Registering: true}, false, Postpone},
		"down, Reject, seen before":   {Facts{Treatment: FailsInOutage, Down: true}, false, Postpone},
		"down, Wait":                  {Facts{Treatment: WaitsInOutage, New: true, Down: true}, false, Postpone},
		"down, Wait, has run":         {Facts{Treatment: WaitsInOutage, Started: true, Down: true}, false, Skip},
		"down, Ignore":                {Facts{Treatment: StartsIfRefused, New: true, Down: true}, false, Skip},
		"stuck":                       {Facts{Treatment: WaitsInOutage, New: true}, true, Ask},
		"stuck, has run":              {Facts{Treatment: WaitsInOutage, Started: true}, true, Skip},
		"stuck, exempt":               {Facts{Treatment: Exempt, New: true}, true, Skip},
		"stuck, static":               {Facts{Treatment: StartsInOutage, Static: true, New: true}, true, Skip},
		"stuck, static and must wait": {Facts{Treatment: WaitsInOutage, Static: true, New: true}, true, Ask},
	} {
		assert.Equal(t, tc.want, tc.facts.Action(tc.stuck), name)
	}
}

func TestStartsWithout(t *testing.T) {
	// Each cause has the least lenient treatment that lets a new pod start.
	for cause, least := range map[record.Cause]Treatment{
		record.Outage: StartsInOutage, record.NoCheckpoint: StartsInOutage, record.AllocateRefused: StartsIfRefused,
		record.HintsExpired: Exempt, record.HintsRefused: Exempt, record.Unaligned: Exempt, record.InvalidAnswer: Exempt,
	} {
		for treatment := range Exempt + 1 {
			facts := Facts{Treatment: treatment, Failure: &record.Failure{Cause: cause}}
			assert.Equal(t, treatment >= least, facts.StartsWithout(), "cause %d, treatment %d", cause, treatment)
		}
	}
}

func TestJudge(t *testing.T) {
	circumstances := [...]Circumstances{{}, {RoomMayAppear: true}, {MayHaveRun: true}, {FailsInOutage: true}}
	// A pod with no reason waits.
	for cause, reasons := range map[record.Cause][len(circumstances)]string{
		record.Outage:          {},
		record.HintsExpired:    {},
		record.NoCheckpoint:    {"", "", "", ReasonUnavailable},
		record.HintsRefused:    {ReasonRefused, "", "", ReasonRefused},
		record.AllocateRefused: {ReasonRefused, "", "", ReasonRefused},
		record.Unaligned:       {ReasonUnaligned, "", "", ReasonUnaligned},
		record.InvalidAnswer:   {ReasonInvalidAnswer, ReasonInvalidAnswer, "", ReasonInvalidAnswer},
	} {
		for i, c := range circumstances {
			var want *Rejection
			if reasons[i] != "" {
				want = &Rejection{Reason: reasons[i], Message: "why"}
			}
			assert.Equal(t, want, Judge(&record.Failure{Cause: cause, Err: errors.New("why")}, c), "cause %d, %+v", cause, c)
		}
	}
}
