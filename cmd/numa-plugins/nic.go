package main

import (
	"errors"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/nic"
)

// addNICs adds the nic plugin, if it is asked for. Only a check fails for a NIC that
// is unusable: stopping would also keep every other pod waiting for cpu and memory.
func (s *service) addNICs(o options, c nic.Config) error {
	if !slices.Contains(o.plugins, "nic") {
		return nil
	}
	plugin, err := nic.Plugin(s.hardware.Current(), c, "/sys/class/net")
	if errors.Is(err, nic.ErrUnusable) && !o.check {
		s.options.Logger.Error("Serving without a NIC", "err", err)
	} else if err != nil {
		return err
	}
	s.plugins = append(s.plugins, plugin)
	return nil
}
