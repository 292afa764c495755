package resourceplugin

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// sharing gives each container shares by what all take together, and counts the grants that it adjusts.
type sharing struct {
	adjusted int
	// bonus is what the plugin knows apart from its grants.
	bonus int64
}

func (s *sharing) plugin() Plugin {
	total := func(state *State) int64 {
		shares := s.bonus
		for _, grant := range state.Grants(slots) {
			shares += int64(grant.Requested)
		}
		return shares
	}
	return Plugin{
		Resource: slots,
		Zones:    func() []Zone { return []Zone{{Capacity: 1000}} },
		Allocate: func(context.Context, Request, *State) (Allocation, error) { return Allocation{}, nil },
		Passive:  func(grant Grant) bool { return grant.Requested == 0 },
		Defaults: func(state *State) Cpusets { return Cpusets{Mems: fmt.Sprint(total(state))} },
		Adjust: func(state *State) {
			shares := total(state)
			for _, grant := range state.Grants(slots) {
				s.adjusted++
				grant.Cgroup.CPUShares = shares
				state.Revise(grant)
			}
		},
	}
}

func openLedger(t *testing.T, plugin Plugin) *ledger {
	l, err := newLedger(t.TempDir(), []Plugin{plugin}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(l.journal.Close)
	require.NoError(t, l.refresh(t.Context()))
	return l
}

func grantTo(t *testing.T, l *ledger, pod, container, quantity int) {
	request := Request{Container: Container{PodUID: fmt.Sprint(pod), Name: fmt.Sprint(container)}, Resource: slots, Quantity: float64(quantity)}
	_, err := l.allocate(t.Context(), l.plugins[0], request)
	require.NoError(t, err)
}

func TestAPassivePodCostsTheSameBesideAnyNumberOfOthers(t *testing.T) {
	s := &sharing{}
	l := openLedger(t, s.plugin())
	grantTo(t, l, -1, 0, 2)
	for pod := range 50 {
		s.adjusted = 0
		grantTo(t, l, pod, 0, 0)
		require.Equal(t, 2, s.adjusted, "its own grant, and the one that is not passive")
	}
	s.adjusted = 0
	require.NoError(t, l.removePod(t.Context(), l.plugins[0], "7"))
	require.Equal(t, 1, s.adjusted)
}

func TestViewsAreAsIfEveryGrantWereAdjusted(t *testing.T) {
	s, random := &sharing{}, rand.New(rand.NewPCG(1, 1))
	l := openLedger(t, s.plugin())
	for range 300 {
		if pod := random.IntN(6); random.IntN(3) == 0 {
			require.NoError(t, l.removePod(t.Context(), l.plugins[0], fmt.Sprint(pod)))
		} else {
			grantTo(t, l, pod, random.IntN(2), max(0, random.IntN(8)-5))
		}
		if random.IntN(10) == 0 {
			s.bonus++
			grantTo(t, l, int(100+s.bonus), 0, 0)
		}
		before := l.views[slots].Load()
		require.NoError(t, l.refresh(t.Context()))
		require.Same(t, before, l.views[slots].Load())
	}
}
