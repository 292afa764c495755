package isolation

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	systemddbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
)

// fakeSystemd, like the real one, leaves a cgroup's CPUs alone when the property is cleared.
type fakeSystemd struct {
	// hung is held to keep connections waiting.
	hung sync.Mutex

	mu       sync.Mutex
	cgroupV1 bool
	// lists holds CPUs by unit and property.
	lists map[string]string
}

func newFakeSystemd() *fakeSystemd {
	s := &fakeSystemd{lists: map[string]string{}}
	for _, u := range hostUnits {
		s.lists[u.name+" AllowedCPUs"], s.lists[u.name+" EffectiveCPUs"] = "", "0-15"
	}
	return s
}

func (s *fakeSystemd) connect(context.Context) (systemd, error) {
	s.hung.Lock()
	defer s.hung.Unlock()
	return s, nil
}

func (s *fakeSystemd) Close() {}

func (s *fakeSystemd) snapshot() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.lists)
}

func (s *fakeSystemd) GetUnitTypePropertyContext(_ context.Context, unit, _, property string) (*systemddbus.Property, error) {
	mask := make([]byte, 8)
	for _, cpu := range mustParse(s.snapshot()[unit+" "+property]).List() {
		mask[cpu/8] |= 1 << (cpu % 8)
	}
	if s.cgroupV1 && property == "EffectiveCPUs" {
		mask = nil
	}
	return &systemddbus.Property{Name: property, Value: dbus.MakeVariant(mask)}, nil
}

func (s *fakeSystemd) SetUnitPropertiesContext(_ context.Context, unit string, runtime bool, properties ...systemddbus.Property) error {
	if !runtime {
		return errors.New("this would outlast a reboot")
	}
	var cpus []int
	for i, bits := range properties[0].Value.Value().([]byte) {
		for bit := range 8 {
			if bits&(1<<bit) != 0 {
				cpus = append(cpus, 8*i+bit)
			}
		}
	}
	s.allow(unit, cpuset.New(cpus...).String())
	return nil
}

func (s *fakeSystemd) allow(unit, list string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lists[unit+" AllowedCPUs"] = list; list != "" {
		s.lists[unit+" EffectiveCPUs"] = list
	}
}

func TestASliceKeepsTheAdministratorsBound(t *testing.T) {
	f := newFakeHost(t)
	f.systemd.allow("user.slice", "0-3")
	i := f.start(everything).exclusive("3,9")
	f.expect(map[string]string{"user.slice EffectiveCPUs": "0-2", "system.slice EffectiveCPUs": "0-2,4-8,10-15"})
	i.exclusive("")
	f.expect(map[string]string{"user.slice AllowedCPUs": "0-3", "system.slice AllowedCPUs": "", "system.slice EffectiveCPUs": "0-15"})
}

func TestCgroupV1IsReportedOnce(t *testing.T) {
	f := newFakeHost(t)
	f.systemd.cgroupV1 = true
	f.start(everything).exclusive("3").exclusive("3-4")
	require.Equal(t, 1, strings.Count(f.logged(), "cgroup v2"))
}

func TestAHungSystemdDelaysOneGrantAndNoOtherPart(t *testing.T) {
	f := newFakeHost(t)
	i := f.start(everything)
	i.patience = 100 * time.Millisecond
	f.systemd.hung.Lock()
	began := time.Now()
	for _, list := range []string{"1", "1-2", "1-3"} {
		i.require(demandFor(list))
	}
	require.GreaterOrEqual(t, time.Since(began), i.patience)
	require.Eventually(t, func() bool { return f.get(irqMask(1)) == "fff1" }, time.Minute, time.Millisecond)
	require.Equal(t, 1, strings.Count(f.logged(), `start first" setting=cpu.isolation.systemSlices`))

	f.systemd.hung.Unlock()
	i.recheck()
	f.expect(map[string]string{"system.slice EffectiveCPUs": "0,4-15"})
}
