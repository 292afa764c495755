package isolation

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	systemddbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// unit is a systemd unit, with the name of its type on the bus.
type unit struct{ name, kind string }

var (
	systemSlice = unit{"system.slice", "Slice"}
	// hostUnits hold the services, the users' sessions, and systemd itself.
	hostUnits = []unit{systemSlice, {"user.slice", "Slice"}, {"init.scope", "Scope"}}
)

var errNoCpuset = errors.New("systemd does not enforce AllowedCPUs, which takes cgroup v2 with the cpuset controller")

// systemd is the part of its D-Bus API that is used.
type systemd interface {
	GetUnitTypePropertyContext(ctx context.Context, unit, unitType, property string) (*systemddbus.Property, error)
	SetUnitPropertiesContext(ctx context.Context, unit string, runtime bool, properties ...systemddbus.Property) error
	Close()
}

// systemSlices is the AllowedCPUs of hostUnits. systemd would undo a write to their cgroups.
type systemSlices struct {
	connect  func(context.Context) (systemd, error)
	topology func() *machine.Topology
}

func newSystemSlices(root string, topology func() *machine.Topology) systemSlices {
	socket := filepath.Join(root, "run/systemd/private")
	return systemSlices{func(ctx context.Context) (systemd, error) { return connectSystemd(ctx, socket) }, topology}
}

// connectSystemd bypasses the system bus, which a node need not have, and which
// AppArmor closes to containers.
func connectSystemd(ctx context.Context, socket string) (systemd, error) {
	return systemddbus.NewConnection(func() (*dbus.Conn, error) {
		conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))}); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	})
}

func (s systemSlices) check(ctx context.Context) error {
	manager, err := s.connect(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer manager.Close()
	_, err = unitCPUs(ctx, manager, systemSlice, "AllowedCPUs")
	return err
}

func (s systemSlices) meet(ctx context.Context, d demand, r *record) failures {
	manager, err := s.connect(ctx)
	if err != nil {
		return failures{"systemd": errors.Join(err, ctx.Err())}
	}
	defer manager.Close()
	var values []value
	for _, u := range hostUnits {
		values = append(values, s.allowedCPUs(ctx, manager, u, d.exclusive))
	}
	failed := r.converge(values)
	if len(r.Changes[systemSlice.name].Ours) > 0 && failed[systemSlice.name] == nil {
		// systemd accepts the property even where it cannot apply it.
		effective, err := unitCPUs(ctx, manager, systemSlice, "EffectiveCPUs")
		if err == nil && (effective.IsEmpty() || !effective.Intersection(d.exclusive).IsEmpty()) {
			failed[systemSlice.name] = errNoCpuset
		}
	}
	return failed
}

// allowedCPUs is empty for a unit that may use every CPU.
func (s systemSlices) allowedCPUs(ctx context.Context, manager systemd, u unit, exclusive cpuset.CPUSet) value {
	topology := s.topology()
	// With the offline ones, so that the unit has them when they come online.
	all := topology.PresentCPUs()
	return value{
		name: u.name,
		read: func() (string, error) {
			cpus, err := unitCPUs(ctx, manager, u, "AllowedCPUs")
			return cpus.String(), err
		},
		write: func(list string) error {
			cpus, err := machine.ParseList(list)
			if err == nil && cpus.IsEmpty() {
				// When the property is cleared, systemd leaves the cgroup as it was.
				err = setAllowedCPUs(ctx, manager, u, all)
			}
			if err != nil {
				return err
			}
			return setAllowedCPUs(ctx, manager, u, cpus)
		},
		suit: func(original string) (string, error) {
			if original == "" && !exclusive.IsEmpty() {
				original = all.String()
			}
			return avoid(topology, exclusive)(original)
		},
	}
}

func unitCPUs(ctx context.Context, manager systemd, u unit, name string) (cpuset.CPUSet, error) {
	var mask []byte
	property, err := manager.GetUnitTypePropertyContext(ctx, u.name, u.kind, name)
	if err == nil {
		err = property.Value.Store(&mask)
	}
	if err != nil {
		return cpuset.New(), fmt.Errorf("read %s: %w", name, err)
	}
	// systemd's first byte holds CPUs 0 to 7.
	slices.Reverse(mask)
	return cpusOf(new(big.Int).SetBytes(mask)), nil
}

// setAllowedCPUs lasts until the next boot at most.
func setAllowedCPUs(ctx context.Context, manager systemd, u unit, cpus cpuset.CPUSet) error {
	mask := bitsOf(cpus).Bytes()
	slices.Reverse(mask)
	return manager.SetUnitPropertiesContext(ctx, u.name, true, systemddbus.Property{Name: "AllowedCPUs", Value: dbus.MakeVariant(mask)})
}
