package resourcemanager

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/throttle"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// slot is one container's place with one plugin.
type slot struct {
	container, resource string
}

func slotOf(need request.Need) slot { return slot{need.Container.Name, need.Resource} }

// grant is a stored grant and what this process knows about it.
type grant struct {
	state.Grant
	// grantedAt and revision place the Allocate reply among the plugin's reports.
	grantedAt, revision uint64
	// pending is set until the grant is on disk.
	pending bool
	// vouched is unset while the values are only the checkpoint's. Those may lag
	// behind a running container's, so they serve new containers only.
	vouched bool
	// placementsStale means that a polled plugin must be asked where the grant is.
	placementsStale bool
	// omissions spaces out the requests to a plugin that keeps forgetting.
	omissions backoff
}

func (g *grant) usable() bool { return g != nil && !g.Unconfirmed && !g.pending }

// hold says that a plugin may hold something for a pod.
type hold struct {
	releasing, calling bool
	// afterVersion must be on disk before RemovePod, or a crash could bring back
	// grants that the plugin has freed.
	afterVersion uint64
	retry        backoff
}

// pod is all that the manager knows about one pod.
type pod struct {
	uid             types.UID
	namespace, name string
	// spec has the allocated resources. It is nil before admission and after the end.
	spec  *v1.Pod
	needs []request.Need

	affinity map[string]numa.Hint
	grants   map[slot]*grant
	holds    map[string]*hold

	// restored means that an earlier kubelet admitted the pod.
	restored bool
	// ran means that a container has been created, and may use what plugins hold.
	ran bool
	// initialized means that the init containers are done and need nothing more.
	initialized bool
	// survivors are the containers that were running when the kubelet started.
	survivors []string
	// leaving means that the pod is deleted but its containers still run.
	leaving bool
	// ended means that only releases remain.
	ended bool
	// resizeRetried means that the pending resize has had its early retry.
	resizeRetried bool
	// trackedAt and usedAt are when the kubelet first and last showed interest, by the manager's clock.
	trackedAt, usedAt uint64

	admission *admission
	attempt   *attempt
	resize    *resize
	retry     backoff
	// queuedAt and refusedAt are when the pod entered the queue, and first would have failed there.
	queuedAt, refusedAt time.Time
	// throttled is how long it is kept from failing.
	throttled throttle.Wait
	// nextUp means that the pod waits only for plugins that will be free in a moment.
	nextUp bool
	// setbacks holds why the last attempt got nothing, by resource.
	setbacks map[string]*failure
	// unansweredAt is when the last attempt began, if a call in it went unanswered.
	unansweredAt uint64
	// blocked holds the containers that the pod's worker could not start.
	blocked    sets.Set[string]
	lastEvents map[string]string

	view      *podresourcesapi.PodAllocations
	viewStale bool
}

func (m *Manager) podLocked(uid types.UID) *pod {
	p := m.pods[uid]
	if p == nil {
		p = &pod{
			uid:        uid,
			affinity:   map[string]numa.Hint{},
			grants:     map[slot]*grant{},
			holds:      map[string]*hold{},
			setbacks:   map[string]*failure{},
			lastEvents: map[string]string{},
			blocked:    sets.New[string](),
			trackedAt:  m.tickLocked(),
		}
		m.pods[uid] = p
	}
	return p
}

// trackLocked makes the manager responsible for a pod, or gives it a new spec.
func (m *Manager) trackLocked(spec *v1.Pod) *pod {
	p := m.podLocked(spec.UID)
	p.spec, p.namespace, p.name = spec, spec.Namespace, spec.Name
	p.ended, p.leaving, p.usedAt = false, false, m.tickLocked()
	p.noteSurvivors()
	// Admit has refused a new pod that requests one resource under two names.
	p.needs, _ = m.rulesLocked().Needs(spec)
	m.refreshLocked(p)
	return p
}

func (p *pod) noteSurvivors() {
	if p.spec != nil {
		p.initialized = p.initialized || slices.ContainsFunc(p.survivors, p.isAppContainer)
		p.survivors = nil
	}
}

func (m *Manager) rulesLocked() request.Rules {
	rules := request.Rules{NamesMap: m.config.Settings.NamesMap, Owned: make(map[string]bool, len(m.plugins))}
	for name, pl := range m.plugins {
		if pl.standingBy == "" {
			rules.Owned[name] = pl.Options.AllContainers
		}
	}
	return rules
}

// refreshLocked updates all that is derived from a pod's record.
func (m *Manager) refreshLocked(p *pod) {
	if p.resize != nil || len(p.unmet()) > 0 {
		if m.queue[p.uid] == nil {
			p.queuedAt, p.refusedAt, p.throttled = time.Now(), time.Time{}, throttle.Wait{}
		}
		m.queue[p.uid] = p
	} else {
		delete(m.queue, p.uid)
		p.nextUp = false
	}
	if p.ended && len(p.holds) == 0 && p.attempt == nil && m.pods[p.uid] == p {
		delete(m.pods, p.uid)
	}
	p.viewStale = true
	m.invalidateViewLocked()
	m.enforcer.Changed(p.uid)
	m.wakeLocked(p)
}

// unmet lists the needs that call for an attempt.
func (p *pod) unmet() []request.Need {
	var unmet []request.Need
	for _, need := range p.needs {
		g := p.grants[slotOf(need)]
		if (!g.usable() || g.Request != need.Quantity) && p.stillNeeds(need) {
			unmet = append(unmet, need)
		}
	}
	return unmet
}

func (p *pod) stillNeeds(need request.Need) bool {
	return !p.initialized || need.Container.Type != pluginapi.ContainerType_INIT
}

func (p *pod) hasGrantFrom(resource string) bool {
	for s := range p.grants {
		if s.resource == resource {
			return true
		}
	}
	return false
}

func (p *pod) isAppContainer(name string) bool {
	return slices.ContainsFunc(p.spec.Spec.Containers, func(c v1.Container) bool { return c.Name == name })
}

func (p *pod) isEphemeral(name string) bool {
	return p.spec != nil && !p.isAppContainer(name) && !slices.ContainsFunc(p.spec.Spec.InitContainers, func(c v1.Container) bool { return c.Name == name })
}

// values returns a container's cgroup values, from the grants that include accepts.
func (p *pod) values(container string, include func(*grant) bool) cgroup.Values {
	if p.isEphemeral(container) {
		return p.values(request.MainContainer(p.spec), include).Select(cgroup.IsCpuset)
	}
	values := cgroup.Values{}
	for s, g := range p.grants {
		if s.container != container || !include(g) {
			continue
		}
		for _, entry := range g.Entries {
			if entry.Value != "" {
				values[entry.Property] = entry.Value
			}
		}
	}
	return values
}

// mayHaveRunLocked errs on the side of keeping a pod and what it holds.
func (m *Manager) mayHaveRunLocked(p *pod) bool { return p.ran || !m.listed }
