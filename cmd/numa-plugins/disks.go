package main

import (
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/disk"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// addDisks adds the disk plugin, if it is asked for. Only a check fails for a disk that
// is missing: stopping would also keep every other pod waiting for cpu and memory.
func (s *service) addDisks(o options, c disk.Config) (err error) {
	if !slices.Contains(o.plugins, "disk") {
		return nil
	}
	host := disk.Host{Root: o.hostRoot, Blocks: "/sys/class/block", Nodes: s.hardware.Current().NameableNodeIDs()}
	if s.disks, err = disk.New(c, host); err != nil {
		return err
	}
	s.plugins = append(s.plugins, s.disks.Plugins()...)
	if o.check {
		return s.disks.Missing()
	}
	s.logMissingDisks()
	return nil
}

func (s *service) logMissingDisks() {
	if err := s.disks.Missing(); err != nil {
		s.options.Logger.Error("Serving without some disks", "err", err)
	}
}

func (s *service) rescanDisks(server *resourceplugin.Server) {
	if s.disks.Rescan() {
		s.options.Logger.Info("The disks have changed")
		s.logMissingDisks()
		server.Refresh()
	}
}
