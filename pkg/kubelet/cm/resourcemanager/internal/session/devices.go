package session

import (
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
)

// SendDevices keeps the plugin told of the devices of some resources, and of their health.
func (s *Session) SendDevices(devices device.Manager, resources []string, period time.Duration) {
	for more := len(resources) > 0; more; more = monitor.Sleep(s.ctx, period, nil) {
		var failed error
		for _, resource := range resources {
			sent, err := s.endpoint.UpdateDevices(s.ctx, resource, devices.List(resource))
			if err != nil {
				failed = err
			} else if sent {
				// What the plugin supplies may depend on them.
				s.plugin.PollWanted.Send()
			}
		}
		s.ifServing(func() { s.succeeded(endpoint.MethodUpdateDevices, failed) })
	}
}
