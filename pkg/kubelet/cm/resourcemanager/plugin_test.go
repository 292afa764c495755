package resourcemanager

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func (n *node) capacity(resource v1.ResourceName) string {
	capacity, _ := n.m.Capacity(nil)
	if quantity, found := capacity[resource]; found {
		return quantity.String()
	}
	return "absent"
}

func TestRollingAPluginLeavesNoGap(t *testing.T) {
	for name, victim := range map[string]int{"old one stops": 0, "new one stops": 1} {
		t.Run(name, func(t *testing.T) {
			scenario(t, withPolicy(nic, PolicyReject), func(t *testing.T, n *node) {
				nics, first := n.startPlugin(nic)
				instances := []*instance{first, n.start(nics)}
				assert.Equal(t, instances[1].socket, n.m.Status().Resources[0].Endpoints[0].Socket)
				nics.on(endpoint.MethodAllocate, delay(3*time.Second))
				require.Nil(t, n.add(newPod("a", nic+"=1")))
				n.kill(instances[victim])
				assert.Equal(t, "8", n.capacity(nic))
				n.wait(10 * time.Second)
				assert.True(t, n.runtime.running("a"))
				assert.Empty(t, n.eventsOf("node", notify.Disconnected))
			})
		})
	}
}

func TestKilledPluginsLeakNothing(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, last := n.startPlugin(cpu, pushing)
		goroutines := runtime.NumGoroutine()
		for range 20 {
			n.kill(last)
			last = n.start(cpus)
		}
		assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines+2)
		assert.EqualValues(t, 1, n.openConns.Load())
		endpoints := n.m.Status().Resources[0].Endpoints
		require.Len(t, endpoints, 1)
		assert.Equal(t, last.socket, endpoints[0].Socket)
		n.run(newPod("a", "cpu=1"))
	})
}

func TestCapacityOutlivesItsPluginForAWhile(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		n.startPlugin("example.com/other")
		_, nics := n.startPlugin(nic)
		assert.Equal(t, "absent", n.capacity(cpu))
		n.kill(nics)
		n.wait(store.CapacityGrace - period)
		assert.Equal(t, "8", n.capacity(nic))
		n.wait(3 * period)
		assert.Equal(t, "0", n.capacity(nic))
		n.restartKubelet()
		assert.Equal(t, []string{"0", "8"}, []string{n.capacity(nic), n.capacity("example.com/other")})
	})
}

func TestRetire(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyWait), func(t *testing.T, n *node) {
		_, nics := n.startPlugin(nic)
		n.run(newPod("released", nic+"=1"))
		require.Equal(t, "8", n.capacity(nic))
		assert.ErrorIs(t, n.m.Retire(t.Context(), nic), ErrInUse)
		assert.ErrorIs(t, n.m.Retire(t.Context(), cpu), ErrInUse)
		assert.ErrorIs(t, n.m.Retire(t.Context(), "example.com/unknown"), ErrNotOwned)
		n.kill(nics)
		n.remove("released")
		require.Nil(t, n.add(newPod("waiting", nic+"=1")))

		require.NoError(t, n.m.Retire(t.Context(), nic))
		n.wait(0)
		assert.True(t, n.runtime.running("waiting"))
		assert.Equal(t, "0", n.capacity(nic))
		assert.Equal(t, &state.Checkpoint{BootID: "boot"}, n.checkpoint())
	})
}

func TestBadRegistrationsAreRefused(t *testing.T) {
	scenario(t, func(c *Config) { c.Settings.NamesMap = map[string]string{"example.com/alias": cpu} }, func(t *testing.T, n *node) {
		n.with(func() { n.devices = sets.New("example.com/gpu") })
		for want, r := range map[string]*pluginapi.RegisterRequest{
			`endpoint "../x.sock"`:     {ResourceName: nic, Version: pluginapi.Version, Endpoint: "../x.sock"},
			`endpoint ".."`:            {ResourceName: nic, Version: pluginapi.Version, Endpoint: ".."},
			`endpoint "kubelet.sock"`:  {ResourceName: nic, Version: pluginapi.Version, Endpoint: socketName},
			`it speaks ["v2"]`:         {ResourceName: nic, Version: "v2", Endpoint: "x.sock"},
			`resource name "a\nb"`:     {ResourceName: "a\nb", Version: pluginapi.Version, Endpoint: "x.sock"},
			"names map sends":          {ResourceName: "example.com/alias", Version: pluginapi.Version, Endpoint: "x.sock"},
			"both a device plugin and": {ResourceName: "example.com/gpu", Version: pluginapi.Version, Endpoint: "x.sock"},
			"connection refused":       {ResourceName: nic, Version: pluginapi.Version, Endpoint: "x.sock"},
		} {
			assert.ErrorContains(t, n.m.Register(t.Context(), r), want)
		}
		assert.ErrorContains(t, n.m.ValidatePlugin(nic, "/var/lib/kubelet/../x.sock", []string{pluginapi.Version}), `free of ".."`)
		assert.NoError(t, n.m.ValidatePlugin(nic, "/x.sock", []string{"v2", pluginapi.Version}))
		assert.Empty(t, n.m.Status().Resources)
	})
}

func TestLateDevicePluginOfTheSameName(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(nic)
		n.with(func() { n.devices = sets.New(nic) })
		for range 2 {
			capacity, _ := n.m.Capacity(sets.New(nic))
			assert.Empty(t, capacity)
		}
		assert.Len(t, n.eventsOf("node", notify.NameConflict), 1)
		assert.Contains(t, n.add(newPod("a", nic+"=1")).Message, "both a device plugin and a resource plugin")
	})
}

func TestInvalidCapacityIsRefused(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		cpus.change(func() {
			cpus.after = func(_ call, reply any) {
				if supplies, ok := reply.(*pluginapi.GetTopologyAwareAllocatableResourcesResponse); ok {
					supplies.AllocatableResources[cpu].IsNodeResource = true
				}
			}
		})
		n.wait(5 * period)
		assert.Equal(t, "absent", n.capacity(cpu))
		require.Len(t, n.eventsOf("node", ReasonInvalidAnswer), 1)
		assert.Contains(t, n.m.Status().Resources[0].LastError, "only an extended resource")
	})
}
