package main

import (
	"log/slog"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/isolation"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// cpuConfig is the cpu section of the configuration file.
type cpuConfig struct {
	cpupool.Config
	Isolation isolation.Config `json:"isolation"`
}

// isolate wraps the cpu plugin in place. Without one, it is as if every setting were off.
func isolate(plugins []resourceplugin.Plugin, c isolation.Config, o options, topology func() *machine.Topology, logger *slog.Logger) *isolation.Host {
	where := isolation.Options{Root: o.hostRoot, StateDir: o.stateDir, Topology: topology, Logger: logger}
	cpu := slices.IndexFunc(plugins, func(plugin resourceplugin.Plugin) bool { return plugin.Resource == "cpu" })
	if cpu < 0 {
		return isolation.New(isolation.Config{}, where)
	}
	host := isolation.New(c, where)
	plugins[cpu] = host.Wrap(plugins[cpu])
	return host
}
