package main

import (
	"encoding/json"
	"errors"
	"os"
	"time"

	pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"
)

// grant is what one container holds.
type grant struct {
	Level   string
	Bound   bool
	Sidecar bool
	// Quantity is in cores, bytes or Mbit/s.
	Quantity float64
	Nodes    []uint64
	// CPUs is set for NUMA-bound containers. The others follow their pool.
	CPUs string
	// RampUpUntil is cleared by the first poll after it.
	RampUpUntil time.Time
}

// newGrant returns a grant for req that holds nothing yet.
func newGrant(req *pluginapi.ResourceRequest, quantity float64) *grant {
	g := &grant{
		Level:    req.Annotations[pluginapi.KatalystQoSLevelAnnotationKey],
		Sidecar:  req.ContainerType == pluginapi.ContainerType_SIDECAR,
		Quantity: quantity,
	}
	if g.Level == "" {
		g.Level = pluginapi.KatalystQoSLevelSharedCores
	}
	var enhancement map[string]string
	// Katalyst reads a missing or malformed annotation as no enhancement.
	_ = json.Unmarshal([]byte(req.Annotations[pluginapi.KatalystMemoryEnhancementAnnotationKey]), &enhancement)
	g.Bound = g.Level == pluginapi.KatalystQoSLevelDedicatedCores &&
		enhancement[pluginapi.KatalystMemoryEnhancementKeyNumaBinding] == pluginapi.KatalystValueTrue
	return g
}

// grants is a plugin's state, by pod UID and container name.
type grants map[string]map[string]*grant

// boundMains returns the grants that hold resources of their own.
func (s grants) boundMains() []*grant {
	var mains []*grant
	for pod := range s {
		if g := s.boundMain(pod); g != nil {
			mains = append(mains, g)
		}
	}
	return mains
}

func (s grants) boundMain(pod string) *grant {
	for _, g := range s[pod] {
		if g.Bound && !g.Sidecar {
			return g
		}
	}
	return nil
}

// bound returns the NUMA-bound pods, which are all that decide where another is.
func (s grants) bound() grants {
	bound := grants{}
	for pod, containers := range s {
		if s.boundMain(pod) != nil {
			bound[pod] = containers
		}
	}
	return bound
}

// unbound returns the nodes that no NUMA-bound pod is on.
func (s grants) unbound(m machine) machine {
	return m.where(func(node numaNode) bool {
		for _, g := range s.boundMains() {
			if len(machine{node}.among(g.Nodes)) > 0 {
				return false
			}
		}
		return true
	})
}

func loadGrants(path string) (grants, error) {
	s := grants{}
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &s)
	return s, err
}

func (s grants) save(path string) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
