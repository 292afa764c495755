package main

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pcie"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// addPCIe adds the pcie plugin, if it is asked for.
func (s *service) addPCIe(o options, config pcie.Config) (err error) {
	if !slices.Contains(o.plugins, "pcie") {
		return nil
	}
	s.pcie, err = pcie.New(config, pcie.Options{
		Host: os.DirFS("/"), Machine: s.hardware.Current, Logger: s.options.Logger,
		Peers: func() []resourceplugin.Plugin { return s.plugins },
	})
	if err == nil {
		s.plugins = append(s.plugins, s.pcie.Plugin())
	}
	return err
}

// checkPCIe prints a table to follow that of the zones, if the plugin is served.
func (s *service) checkPCIe(out io.Writer) error {
	if s.pcie == nil {
		return nil
	}
	if _, err := fmt.Fprintln(out); err != nil {
		return err
	}
	return s.pcie.Check(out, s.options.KubeletRootDir)
}
