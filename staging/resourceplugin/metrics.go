package resourceplugin

import (
	"context"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// resourceLabel is as in the kubelet's metrics, so that the two can be joined.
const resourceLabel = "resource_name"

var (
	// refusable lists the calls whose failure turns a pod or a resize down.
	refusable = []string{"GetTopologyHints", "Allocate", "GetAssociatedDeviceTopologyHints", "AllocateAssociatedDevice"}
	// durationBuckets have bounds where the kubelet stops waiting: in admission, for a call, and for PreStart.
	durationBuckets = []float64{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30}
	zoneLabels      = []string{resourceLabel, "numa_node", "type", "name"}

	registeredDesc  = prometheus.NewDesc("resource_plugin_registered", "Whether the kubelet has accepted the plugin.", []string{resourceLabel}, nil)
	grantsDesc      = prometheus.NewDesc("resource_plugin_grants", "Number of containers that hold a grant.", []string{resourceLabel}, nil)
	capacityDesc    = prometheus.NewDesc("resource_plugin_zone_capacity", "Capacity of a zone, in the resource's unit.", zoneLabels, nil)
	allocatableDesc = prometheus.NewDesc("resource_plugin_zone_allocatable", "Part of a zone's capacity that is not reserved.", zoneLabels, nil)
	usedDesc        = prometheus.NewDesc("resource_plugin_zone_used", "Part of a zone that containers hold.", zoneLabels, nil)
)

// Metrics returns the server's metrics, for a program that serves a Prometheus
// registry of its own. Others only need to set [Options.MetricsAddress].
func (s *Server) Metrics() prometheus.Collector { return s.metrics }

// metrics counts calls, and reads the rest from the views, so that a scrape never waits for a plugin.
type metrics struct {
	server          *Server
	calls, refusals *prometheus.CounterVec
	durations       *prometheus.HistogramVec
}

func newMetrics(server *Server, plugins []Plugin) *metrics {
	m := &metrics{
		server: server,
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "resource_plugin_calls_total", Help: "Number of calls that have ended, by gRPC status code.",
		}, []string{resourceLabel, "method", "code"}),
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "resource_plugin_refusals_total", Help: "Number of requests that were turned down, with an error or with an empty list of hints.",
		}, []string{resourceLabel, "method"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "resource_plugin_call_duration_seconds", Help: "Duration of calls, with their wait for other calls and for the disk.", Buckets: durationBuckets,
		}, []string{resourceLabel, "method"}),
	}
	// A series that starts at zero lets rate() see its first increase.
	for _, plugin := range plugins {
		m.refusals.WithLabelValues(plugin.Resource, "GetTopologyHints")
		m.refusals.WithLabelValues(plugin.Resource, "Allocate")
	}
	return m
}

func (m *metrics) unaryInterceptor(resource string) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		method, began := path.Base(info.FullMethod), time.Now()
		reply, err := handler(ctx, request)
		code := codeOf(err)
		m.durations.WithLabelValues(resource, method).Observe(time.Since(began).Seconds())
		m.calls.WithLabelValues(resource, method, code.String()).Inc()
		if slices.Contains(refusable, method) && (err != nil && !validation.IsOutage(code) || fitsNowhere(reply)) {
			m.refusals.WithLabelValues(resource, method).Inc()
		}
		return reply, err
	}
}

func (m *metrics) streamInterceptor(resource string) grpc.StreamServerInterceptor {
	return func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		err := handler(service, stream)
		m.calls.WithLabelValues(resource, path.Base(info.FullMethod), codeOf(err).String()).Inc()
		return err
	}
}

// codeOf returns the code that gRPC will send, also for an interceptor's plain error.
func codeOf(err error) codes.Code {
	if s, isStatus := status.FromError(err); isStatus {
		return s.Code()
	}
	return status.FromContextError(err).Code()
}

func fitsNowhere(reply any) bool {
	empty := func(list *api.ListOfTopologyHints) bool { return list != nil && len(list.Hints) == 0 }
	switch reply := reply.(type) {
	case *api.ResourceHintsResponse:
		return slices.ContainsFunc(reply.GetResourceHints(), func(entry *api.ResourceHintsEntry) bool { return empty(entry.GetValue()) })
	case *api.AssociatedDeviceHintsResponse:
		return empty(reply.GetDeviceHints())
	}
	return false
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	m.calls.Describe(out)
	m.refusals.Describe(out)
	m.durations.Describe(out)
	for _, desc := range []*prometheus.Desc{registeredDesc, grantsDesc, capacityDesc, allocatableDesc, usedDesc} {
		out <- desc
	}
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	m.calls.Collect(out)
	m.refusals.Collect(out)
	m.durations.Collect(out)
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for _, e := range m.server.endpoints {
		registered := 0.0
		if e.accepted() == nil {
			registered = 1
		}
		gauge(registeredDesc, registered, e.resource)

		current, used := m.server.ledger.views[e.resource].Load(), sums{}
		gauge(grantsDesc, float64(len(current.entries)), e.resource)
		for _, zone := range current.zones {
			gauge(capacityDesc, zone.Capacity, labelsOf(e.resource, zone.Location)...)
			gauge(allocatableDesc, zone.Capacity-zone.Reserved, labelsOf(e.resource, zone.Location)...)
			used.at(zone.Location)
		}
		for _, entry := range current.entries {
			for _, amount := range entry.grant.Amounts {
				if isQuantity(amount.Quantity) {
					used.at(amount.Location).add(amount.Quantity)
				}
			}
		}
		for location, total := range used {
			gauge(usedDesc, total.float(), labelsOf(e.resource, location)...)
		}
	}
}

func labelsOf(resource string, location Location) []string {
	node := strconv.Itoa(location.Node)
	if location.Node == AnyNode {
		node = "any"
	}
	return []string{resource, node, strings.ToValidUTF8(location.Type, "?"), strings.ToValidUTF8(location.Name, "?")}
}
