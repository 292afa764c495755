package resourcemanager

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func TestSandboxWaitsForItsAnnotations(t *testing.T) {
	scenario(t, withPolicy(nic, PolicyWait), func(t *testing.T, n *node) {
		nics := newFakePlugin(nic)
		nics.edit = func(allocation *pluginapi.ResourceAllocation) {
			info := allocation.ResourceAllocation[nic]
			units := info.Envs["UNITS"]
			info.Annotations = map[string]string{"units": units, "has-" + units: "yes", "io.kubernetes.pod.uid": "b", "kubernetes.io/config.mirror": "x"}
		}
		spec := newPod("a", nic+"=1")
		spec.Spec.Containers = append(spec.Spec.Containers, newContainer("sidecar", nic+"=1"))
		require.Nil(t, n.add(spec))
		n.wait(time.Hour)
		n.with(func() { assert.Nil(t, n.pods["a"].sandbox) })

		process := n.start(nics)
		n.wait(time.Second)
		wanted := map[string]string{"units": "0", "has-0": "yes", "has-1": "yes"}
		n.with(func() { assert.Equal(t, wanted, n.pods["a"].sandbox) })

		n.kill(process)
		n.with(func() { n.pods["a"].sandbox = nil })
		n.crash("a")
		n.with(func() { assert.Equal(t, wanted, n.pods["a"].sandbox, "a saved grant serves while the plugin is down") })

		n.powerOff()
		n.with(func() { n.pods["a"].sandbox = nil })
		n.startKubelet()
		n.with(func() { assert.Nil(t, n.pods["a"].sandbox, "but not after a reboot") })
	})
}
