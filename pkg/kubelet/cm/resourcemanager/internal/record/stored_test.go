package record

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

func TestPhaseOfAStoredGrant(t *testing.T) {
	for name, tc := range map[string]struct {
		stored   GrantPhase
		options  state.Options
		rebooted bool
		want     GrantPhase
	}{
		"its plugin never changes it": {stored: Granted, want: Granted},
		"written as it was saved":     {stored: Saving, want: Granted},
		"its plugin is polled":        {stored: Granted, options: state.Options{Reconcile: true}, want: Restored},
		"its plugin pushes":           {stored: Restored, options: state.Options{Pushes: true}, want: Restored},
		"in a resize":                 {stored: Unconfirmed, options: state.Options{Pushes: true}, want: Unconfirmed},
		"after a reboot":              {stored: Granted, rebooted: true, want: Unconfirmed},
	} {
		before := podIn(Admitted)
		before.AddHold(cpu)
		before.Replace(map[Slot]*Grant{mainSlot: {phase: tc.stored}}, nil)
		stored, _ := before.Stored()

		after := NewPod("uid", 1)
		after.Restore(stored, map[string]state.Resource{cpu: {Options: tc.options}}, 1, tc.rebooted)
		assert.Equal(t, tc.want, after.Grant(mainSlot).Phase(), name)
		assert.Equal(t, Found, after.Phase(), name)
		assert.True(t, after.Reached(Readmitted), name)
	}
}
