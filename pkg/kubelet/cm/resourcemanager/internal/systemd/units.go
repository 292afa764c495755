// Package systemd keeps containers' systemd units in step with their cgroups.
//
// Under the systemd cgroup driver a runtime writes each value twice: to the
// unit, and then to the cgroup. systemd writes the unit's value to the cgroup
// again whenever it reloads, so a wrong one there takes effect sooner or later.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	systemddbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// callTimeout allows for a reload, during which systemd answers nothing.
const callTimeout = 30 * time.Second

// Connection is the part of systemd's D-Bus API that Units uses.
type Connection interface {
	Connected() bool
	GetUnitTypePropertyContext(ctx context.Context, unit, unitType, property string) (*systemddbus.Property, error)
	SetUnitPropertiesContext(ctx context.Context, unit string, runtime bool, properties ...systemddbus.Property) error
}

// Connect connects to the node's systemd, until ctx ends.
func Connect(ctx context.Context) (Connection, error) { return systemddbus.NewWithContext(ctx) }

// Units corrects units. It connects on first use, so never under the cgroupfs driver.
type Units struct {
	connect func(context.Context) (Connection, error)

	mu         sync.Mutex
	connection Connection
}

// NewUnits returns Units that reach systemd through connect.
func NewUnits(connect func(context.Context) (Connection, error)) *Units {
	return &Units{connect: connect}
}

// Correction is a property of a unit that did not have the container's value.
type Correction struct {
	Unit, Property string
	Found, Wanted  string
	// Cause names the runtimes that are known to do this. It is empty for a value that none need pass on.
	Cause string
}

func (c Correction) String() string {
	return fmt.Sprintf("systemd unit %s had %s=%s in place of %s. %s", c.Unit, c.Property, c.Found, c.Wanted, c.Cause)
}

// setting is a unit property that runtimes get wrong, with the value that it should have.
type setting struct {
	property, cause string
	value           any
	mayBeRefused    bool
}

// settingsFor lists what to check. systemd applies cpusets only on cgroup v2.
func settingsFor(wanted cgroup.Values, unified bool) []setting {
	var settings []setting
	addMask := func(property, list string) {
		if ids, err := cpuset.Parse(list); unified && err == nil && !ids.IsEmpty() {
			settings = append(settings, setting{property: property, cause: "runc before 1.1.6 reverses the bytes of a mask that goes above 7", value: maskOf(ids)})
		}
	}
	addMask("AllowedCPUs", wanted[pluginapi.PropertyCpusetCpus])
	addMask("AllowedMemoryNodes", wanted[pluginapi.PropertyCpusetMems])
	if wanted[pluginapi.PropertyCPUQuota] == cgroup.Unlimited {
		settings = append(settings, setting{property: "CPUQuotaPerSecUSec", cause: "crun does not lift a unit's quota, and up to 1.21 sets it to 1% of a CPU", value: uint64(math.MaxUint64)})
	}
	return append(settings, fileSettings(wanted)...)
}

// Correct gives a container's unit the wanted values where it has others, and
// returns those. ctx must last as long as the connection should.
func (u *Units) Correct(ctx context.Context, container *cgroup.Container, wanted cgroup.Values) ([]Correction, error) {
	unit, settings := container.Unit(), settingsFor(wanted, container.Unified())
	if unit == "" || len(settings) == 0 {
		return nil, nil
	}
	connection, err := u.connected(ctx)
	if err != nil {
		return nil, fmt.Errorf("connecting to systemd: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var (
		corrections []Correction
		properties  []systemddbus.Property
	)
	for _, s := range settings {
		current, err := connection.GetUnitTypePropertyContext(ctx, unit, "Scope", s.property)
		// A systemd that is too old for a property does not write its file either.
		if isError(err, "UnknownProperty") {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s of systemd unit %s: %w", s.property, unit, err)
		}
		found, want := describe(current.Value.Value()), describe(s.value)
		if found == want {
			continue
		}
		property := systemddbus.Property{Name: s.property, Value: dbus.MakeVariant(s.value)}
		if !s.mayBeRefused {
			properties = append(properties, property)
		} else if err := connection.SetUnitPropertiesContext(ctx, unit, true, property); isError(err, "InvalidArgs") {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("setting %s of systemd unit %s: %w", s.property, unit, err)
		}
		corrections = append(corrections, Correction{Unit: unit, Property: s.property, Found: found, Wanted: want, Cause: s.cause})
	}
	if len(properties) == 0 {
		return corrections, nil
	}
	if err := connection.SetUnitPropertiesContext(ctx, unit, true, properties...); err != nil {
		return nil, fmt.Errorf("correcting systemd unit %s: %w", unit, err)
	}
	return corrections, nil
}

func isError(err error, name string) bool {
	var failure dbus.Error
	return errors.As(err, &failure) && failure.Name == "org.freedesktop.DBus.Error."+name
}

func (u *Units) connected(ctx context.Context) (Connection, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.connection == nil || !u.connection.Connected() {
		connection, err := u.connect(ctx)
		if err != nil {
			return nil, err
		}
		u.connection = connection
	}
	return u.connection, nil
}

// maskOf returns systemd's form of a set, whose first byte holds IDs 0 to 7.
func maskOf(ids cpuset.CPUSet) []byte {
	list := ids.List()
	mask := make([]byte, list[len(list)-1]/8+1)
	for _, id := range list {
		mask[id/8] |= 1 << (id % 8)
	}
	return mask
}

// describe gives equal values equal text, however a mask is padded.
func describe(value any) string {
	mask, isMask := value.([]byte)
	switch {
	case value == uint64(math.MaxUint64):
		return "infinity"
	case !isMask:
		return fmt.Sprint(value)
	}
	var ids []int
	for id := range 8 * len(mask) {
		if mask[id/8]&(1<<(id%8)) != 0 {
			ids = append(ids, id)
		}
	}
	return cpuset.New(ids...).String()
}
