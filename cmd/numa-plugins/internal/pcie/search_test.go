package pcie

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// drawQuestion returns a request that can be met on a machine of up to 12 devices.
func drawQuestion(t *rapid.T) question {
	var ids []string
	var ports func(depth int) string
	ports = func(depth int) (text string) {
		for range rapid.IntRange(1, 3).Draw(t, "ports") {
			if depth < 2 && rapid.Bool().Draw(t, "switch") {
				text += " (" + ports(depth+1) + ")"
			} else if len(ids) < 12 {
				ids = append(ids, fmt.Sprint(rapid.SampledFrom([]string{"g", "n", "g", "n", "d"}).Draw(t, "resource"), len(ids)))
				text += " " + ids[len(ids)-1]
			}
		}
		return text
	}
	var complexes []string
	for range rapid.IntRange(1, 4).Draw(t, "complexes") {
		complexes = append(complexes, fmt.Sprint(rapid.IntRange(0, 3).Draw(t, "node"), ports(0)))
	}
	h, letters := newHost(complexes...), ""
	for _, id := range ids {
		switch rapid.IntRange(0, 9).Draw(t, "use") {
		case 0, 1, 2:
			letters += id[:1]
		case 7:
			delete(h.tables[resourceOf[id[0]]], id)
		case 8:
			h.taken(id)
		case 9:
			h.mark(resourceplugin.DeviceReusable, id)
		}
	}
	for _, id := range ids {
		// The kubelet calls a device reusable only if its resource is requested.
		if h.status[id] == resourceplugin.DeviceReusable && !strings.Contains(letters, id[:1]) {
			h.taken(id)
		}
	}
	q, err := h.chooser(t).read(h.request(letters), &resourceplugin.State{})
	require.NoError(t, err)
	return q
}

// costOfChoice adds up a cost with no search.
func costOfChoice(q question, g *group, s search, chosen map[*device]bool) (c cost) {
	for _, d := range g.own {
		if chosen[d] {
			c = c.plus(s.costOf(d))
		}
	}
	for _, child := range g.children {
		c = c.plus(costOfChoice(q, child, s, chosen))
	}
	q.tree = g
	return c.plus(g.cost(q.count(func(d *device) bool { return chosen[d] }), q.count(func(d *device) bool { return chosen[d] && isFree(d) }), q.count(isFree)))
}

func isValid(q question, chosen map[*device]bool) bool {
	all, free := q.count(func(d *device) bool { return chosen[d] }), q.count(func(d *device) bool { return chosen[d] && isFree(d) })
	reused, reusable := q.count(func(d *device) bool { return chosen[d] && isReusable(d) }), q.count(isReusable)
	for i, resource := range q.resources {
		if want := q.Counts[resource]; all[i] != want || free[i]+reused[i] != want || reused[i] != min(want, reusable[i]) {
			return false
		}
	}
	return true
}

func TestNoChoiceIsBetter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := drawQuestion(t)
		q.cpuNodes = rapid.SliceOfN(rapid.IntRange(0, 3), 0, 1).Draw(t, "CPUs")
		s := search{hint: rapid.SliceOfN(rapid.IntRange(0, 3), 0, 2).Draw(t, "hint"), cpuNodes: q.cpuNodes}
		s.plan, _ = q.plan(s.hint)
		best := q.answer(s.hint)
		require.True(t, isValid(q, best.devices))
		require.Equal(t, costOfChoice(q, q.tree, s, best.devices), best.cost)
		for subset := range 1 << len(q.tree.all) {
			chosen := map[*device]bool{}
			for i, d := range q.tree.all {
				if subset>>i&1 == 1 {
					chosen[d] = true
				}
			}
			if !isValid(q, chosen) {
				continue
			}
			other := costOfChoice(q, q.tree, s, chosen)
			require.GreaterOrEqual(t, other.compare(&best.cost), 0)
			if len(s.hint) == 0 && onOnePort(chosen) {
				require.True(t, onOnePort(best.devices) || len(chosen) == 1, "one switch has them all")
			}
		}
	})
}

func onOnePort(chosen map[*device]bool) bool {
	devices := slices.Collect(maps.Keys(chosen))
	return !slices.ContainsFunc(devices, func(d *device) bool {
		return d.place.root == "" || devices[0].place.root == "" || d.place.path[0] != devices[0].place.path[0]
	})
}
