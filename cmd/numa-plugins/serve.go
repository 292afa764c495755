package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/disk"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/nic"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pcie"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// machinePeriod is how often sysfs is read for changes. A request reads it too.
const machinePeriod = 5 * time.Second

// service keeps the plugins in step with the machine.
type service struct {
	options  resourceplugin.Options
	hardware *machine.Follower
	period   time.Duration
	pinner   *pinning.Pinner
	pcie     *pcie.Chooser
	plugins  []resourceplugin.Plugin
	// disks is nil without the disk plugin.
	disks *disk.Set
}

// run serves until ctx ends or the server fails. A server's plugins are fixed, so the
// first huge pages of a size take a new one.
func (s *service) run(ctx context.Context) error {
	for ctx.Err() == nil {
		topology := s.hardware.Current()
		for _, plugin := range s.pinner.Plugins() {
			if !s.serves(plugin.Resource) {
				s.plugins = append(s.plugins, plugin)
			}
		}
		if err := s.serve(ctx, topology); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) serves(resource string) bool {
	return slices.ContainsFunc(s.plugins, func(plugin resourceplugin.Plugin) bool { return plugin.Resource == resource })
}

func (s *service) serve(ctx context.Context, since *machine.Topology) error {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	server, err := resourceplugin.Start(ctx, s.options, s.plugins...)
	if err != nil {
		return err
	}
	watchers.Go(func() {
		s.poll(ctx, func() {
			topology := s.hardware.Current()
			if topology == since {
				return
			}
			since = topology
			s.options.Logger.Info("The machine has changed", "cpus", topology.CPUs().String(), "numaNodes", len(topology.Nodes))
			if server.Refresh(); pinning.Outgrown(s.plugins, topology) {
				stop()
			}
		})
	})
	if s.serves(nic.Resource) {
		watchers.Go(func() {
			if err := nic.WatchLinks(ctx, server.Refresh); err != nil {
				s.options.Logger.Error("Changes to NICs will not be seen until a restart", "err", err)
			}
		})
	}
	if s.disks != nil {
		watchers.Go(func() { s.poll(ctx, func() { s.rescanDisks(server) }) })
	}
	server.Wait()
	return server.Err()
}

// poll calls look once a period until ctx ends. The kernel announces no change to huge pages.
func (s *service) poll(ctx context.Context, look func()) {
	ticker := time.NewTicker(s.period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			look()
		}
	}
}
