package queue

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
)

// The lanes whose pods have no attempt to start.
const (
	laneInAttempt = "in attempt"
	laneBackoff   = "backing off"
)

// lane holds, in order, pods that dispatch cannot tell apart. If the first has to wait
// then so have the rest, and a pass costs the same however long the queue is.
type lane struct {
	entries []*entry
	// startsSoon means that they wait only for plugins that will be free in a moment.
	startsSoon bool
	// next holds the plugins that their attempts will ask, if they lack only their turns.
	next []*store.Plugin
}

// place is what the queue has derived from a pod's record.
type place struct {
	lane string
	// notBefore is set in laneBackoff.
	notBefore    time.Time
	unansweredAt uint64
	rank         int
	created      time.Time
	// unmet holds the resource of each unmet need, and restoring those that the plugin could give away.
	unmet, restoring []string
}

// lanes indexes the entries by their places.
type lanes struct {
	byName map[string]*lane
	// moved holds the entries whose places are out of date.
	moved sets.Set[*entry]
	// waiting counts the unmet needs, and restoring holds the pods that use what they lack, by resource.
	waiting   map[string]int
	restoring map[string]sets.Set[*entry]
}

func newLanes() lanes {
	return lanes{byName: map[string]*lane{}, moved: sets.New[*entry](), waiting: map[string]int{}, restoring: map[string]sets.Set[*entry]{}}
}

// of returns an entry's lane, or nil.
func (ls *lanes) of(e *entry) *lane {
	if e == nil || e.place == nil {
		return nil
	}
	return ls.byName[e.place.lane]
}

func (ls *lanes) put(e *entry, at *place) {
	ls.remove(e)
	if e.place = at; ls.byName[at.lane] == nil {
		ls.byName[at.lane] = &lane{}
	}
	l := ls.of(e)
	i, _ := slices.BinarySearchFunc(l.entries, e, order)
	l.entries = slices.Insert(l.entries, i, e)
	for _, resource := range at.unmet {
		ls.waiting[resource]++
	}
	for _, resource := range at.restoring {
		if ls.restoring[resource] == nil {
			ls.restoring[resource] = sets.New[*entry]()
		}
		ls.restoring[resource].Insert(e)
	}
}

func (ls *lanes) remove(e *entry) {
	ls.moved.Delete(e)
	l := ls.of(e)
	if l == nil {
		return
	}
	i, _ := slices.BinarySearchFunc(l.entries, e, order)
	if l.entries = slices.Delete(l.entries, i, i+1); len(l.entries) == 0 {
		delete(ls.byName, e.place.lane)
	}
	for _, resource := range e.place.unmet {
		ls.waiting[resource]--
	}
	for _, resource := range e.place.restoring {
		ls.restoring[resource].Delete(e)
	}
	e.place = nil
}

// heads returns the first entry of each lane.
func (ls *lanes) heads() []*entry {
	heads := make([]*entry, 0, len(ls.byName))
	for _, l := range ls.byName {
		heads = append(heads, l.entries[0])
	}
	return heads
}

// order goes by rank, and then has the oldest first. Pods whose calls go unanswered take turns at the back.
func order(a, b *entry) int {
	return cmp.Or(
		a.place.notBefore.Compare(b.place.notBefore),
		cmp.Compare(a.place.unansweredAt, b.place.unansweredAt),
		cmp.Compare(a.place.rank, b.place.rank),
		a.place.created.Compare(b.place.created),
		cmp.Compare(a.pod.FoundAt, b.pod.FoundAt),
	)
}

// rank puts first the pods that use what they lack, then others that have run, then those from before a restart.
func rank(e *entry) int {
	switch {
	case e.pod.Reached(record.Started) && e.resize == nil && slices.ContainsFunc(e.pod.Unmet(), e.pod.Uses):
		return 0
	case e.pod.Reached(record.Started):
		return 1
	case e.pod.Reached(record.Readmitted):
		return 2
	}
	return 3
}

// sort brings the lanes up to date. What changes with time or with a plugin, and
// so without a word about each pod, shows in the first of a lane.
func (d *pass) sort() {
	for e := range d.lanes.moved {
		d.lanes.put(e, d.placeOf(e))
	}
	// A set that was once large would stay slow to walk.
	d.lanes.moved = sets.New[*entry]()
	for _, head := range d.lanes.heads() {
		for l := d.lanes.of(head); len(l.entries) > 0; {
			e := l.entries[0]
			at := d.placeOf(e)
			if reflect.DeepEqual(at, e.place) {
				break
			}
			d.lanes.put(e, at)
		}
	}
}

// placeOf names a pod's lane after all that plan and dispatch read of the pod.
func (d *pass) placeOf(e *entry) *place {
	p := e.pod
	at := &place{unansweredAt: e.unansweredAt, rank: rank(e), created: p.Spec().CreationTimestamp.Time}
	var traits []string
	// These have times of their own to keep.
	alone := e.resize != nil || p.Wishes.Locating
	for _, need := range p.Unmet() {
		f, h := d.store.Facts(p, need.Resource), p.Hold(need.Resource)
		alone = alone || f.Impatient() || f.Down && f.FailsInOutage()
		traits = append(traits, fmt.Sprint(need.Resource, f.Treatment, f.Started, f.New, p.Uses(need), h.Ending(), h.Ending() && h.Retry.Failures > 0))
		at.unmet = append(at.unmet, need.Resource)
		if p.Uses(need) && (f.Failure == nil || policy.Reason(f.Failure.Cause) == "") {
			at.restoring = append(at.restoring, need.Resource)
		}
	}
	switch {
	case alone:
		at.lane = "pod " + string(p.UID)
	case p.InAttempt():
		at.lane = laneInAttempt
	case d.before(p.Retry.Until):
		at.lane, at.notBefore = laneBackoff, p.Retry.Until
	default:
		slices.Sort(traits)
		at.lane = strings.Join(slices.Compact(traits), "; ")
	}
	return at
}
