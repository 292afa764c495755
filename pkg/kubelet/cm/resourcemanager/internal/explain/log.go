// Package explain remembers how pods were placed, or why they were not.
package explain

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

const (
	// MaxRefused is how many refused pods are remembered.
	MaxRefused = 256
	// maxHints is how many hints of an offer are, and maxMerges how many merges of a refused pod.
	maxHints, maxMerges = 16, 16
)

// Occasion is when a merge was made.
type Occasion string

// The occasions. A merge is Later if a plugin or the API server was not in time for admission.
const (
	Admission   Occasion = "admission"
	Readmission Occasion = "readmission"
	Later       Occasion = "later"
	Resize      Occasion = "resize"
)

// Merge is one choice of NUMA nodes.
type Merge struct {
	// Container is empty for the whole pod.
	Container string
	Occasion  Occasion
	Policy    string
	Offers    []numa.Offer
	Near      align.Near
	align.Verdict
}

// Entry is a Merge as it is remembered.
type Entry struct {
	Merge
	// Omitted counts, for each offer, the hints that were dropped from its end.
	Omitted []int
	// Why is a clause that gives the reason for the verdict.
	Why string
}

// Refusal is a pod that failed before it ran.
type Refusal struct {
	UID             types.UID
	Namespace, Name string
	Wishes          record.Wishes
	policy.Rejection
	Entries []Entry
}

// Log holds each pod's latest merges, and the latest refusals. Its zero value is empty.
type Log struct {
	entries map[types.UID][]Entry
	refused []Refusal
}

// Merged replaces what was known of a container's merge on the same occasion.
func (l *Log) Merged(uid types.UID, m Merge) {
	if len(m.Offers) == 0 && m.Near.Nodes == 0 {
		return
	}
	m.Offers = slices.Clone(m.Offers)
	for i, offer := range m.Offers {
		m.Offers[i].Hints = slices.SortedStableFunc(slices.Values(offer.Hints), bestFirst)
	}
	entry := Entry{Merge: m, Why: m.why()}
	for i, offer := range m.Offers {
		kept := min(len(offer.Hints), maxHints)
		entry.Offers[i].Hints, entry.Omitted = slices.Clone(offer.Hints[:kept]), append(entry.Omitted, len(offer.Hints)-kept)
	}
	if l.entries == nil {
		l.entries = map[types.UID][]Entry{}
	}
	l.entries[uid] = append(slices.DeleteFunc(l.entries[uid], func(e Entry) bool { return e.Container == m.Container && e.Occasion == m.Occasion }), entry)
}

func bestFirst(a, b numa.Hint) int {
	switch {
	case a.Preferred == b.Preferred:
		return cmp.Compare(a.Mask.Count(), b.Mask.Count())
	case a.Preferred:
		return -1
	}
	return 1
}

// Entries returns the merges of a pod that has not ended, the latest last.
func (l *Log) Entries(uid types.UID) []Entry { return l.entries[uid] }

// Refused remembers a refusal, with the pod's last merges, in place of the oldest.
// Of several for one admission, the first has the cause.
func (l *Log) Refused(p *record.Pod, why policy.Rejection) {
	if slices.ContainsFunc(l.refused, func(other Refusal) bool { return other.UID == p.UID }) {
		return
	}
	entries := l.entries[p.UID]
	why.Message = answer.Text(why.Message)
	r := Refusal{p.UID, p.Namespace, p.Name, p.Wishes, why, slices.Clone(entries[max(0, len(entries)-maxMerges):])}
	if len(l.refused) == MaxRefused {
		l.refused = slices.Delete(l.refused, 0, 1)
	}
	l.refused = append(l.refused, r)
}

// Refusals returns those that are remembered, the latest last.
func (l *Log) Refusals() []Refusal { return l.refused }

// Admitting forgets the refusal of a pod that gets another chance.
func (l *Log) Admitting(uid types.UID) {
	l.refused = slices.DeleteFunc(l.refused, func(r Refusal) bool { return r.UID == uid })
}

// Ended forgets a pod's merges.
func (l *Log) Ended(uid types.UID) { delete(l.entries, uid) }
