package property

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// numericCase is one container's hints under the numeric policy.
type numericCase struct {
	hints   map[string][]numa.Hint
	aligned []string
}

func drawNumericCase(t *rapid.T) numericCase {
	lists := hintLists(firstNodes(rapid.IntRange(1, 4).Draw(t, "nodes")))
	c := numericCase{hints: map[string][]numa.Hint{}}
	for _, resource := range []string{"cpu", "memory", "nic", "gpu", "disk"} {
		switch rapid.SampledFrom([]string{"other", "aligned", "other", "aligned but absent"}).Draw(t, resource) {
		case "other":
			c.hints[resource] = lists.Draw(t, resource+" hints")
		case "aligned":
			c.hints[resource] = lists.Draw(t, resource+" hints")
			fallthrough
		default:
			c.aligned = append(c.aligned, resource)
		}
	}
	return c
}

// selection is one hint for each resource.
type selection map[string]numa.Hint

func (c numericCase) options(resource string) []numa.Hint {
	if c.hints[resource] == nil {
		return []numa.Hint{{Preferred: true}}
	}
	return c.hints[resource]
}

// selections lists every combination of hints.
func (c numericCase) selections() []selection {
	all := []selection{{}}
	for resource := range c.hints {
		var longer []selection
		for _, partial := range all {
			for _, hint := range c.options(resource) {
				s := maps.Clone(partial)
				s[resource] = hint
				longer = append(longer, s)
			}
		}
		all = longer
	}
	return all
}

// allows states the policy's conditions.
func (c numericCase) allows(s selection) bool {
	var anyAligned, anyPreferred bool
	for a, first := range s {
		if slices.Contains(c.aligned, a) {
			anyAligned = true
			anyPreferred = anyPreferred || first.Preferred
		}
		for b, second := range s {
			if first.Mask == 0 || second.Mask == 0 {
				continue
			}
			if slices.Contains(c.aligned, a) && slices.Contains(c.aligned, b) && first.Mask != second.Mask {
				return false
			}
			if !nested(first.Mask, second.Mask) {
				return false
			}
		}
	}
	return anyPreferred || !anyAligned
}

func nested(a, b numa.Mask) bool { return a&b == a || a&b == b }

// cost states the policy's ranking, most significant first. Lower is better.
func (c numericCase) cost(s selection) []int {
	var othersPreferred, alignedPreferred, widest int
	var alignedMask numa.Mask
	for resource, hint := range s {
		widest = max(widest, hint.Mask.Count())
		counter := &othersPreferred
		if slices.Contains(c.aligned, resource) {
			counter = &alignedPreferred
			alignedMask |= hint.Mask
		}
		if hint.Preferred {
			*counter++
		}
	}
	return []int{-othersPreferred, widest, -alignedPreferred, alignedMask.Count(), int(alignedMask)}
}

func TestNumericChoosesAsBruteForceDoes(t *testing.T) {
	checkOften(t, func(t *rapid.T) {
		c := drawNumericCase(t)
		var best []int
		for _, s := range c.selections() {
			if cost := c.cost(s); c.allows(s) && (best == nil || slices.Compare(cost, best) < 0) {
				best = cost
			}
		}

		choice, ok := numa.Numeric(c.hints, c.aligned)
		if ok != (best != nil) {
			t.Fatalf("admitted = %v, but the best allowed cost is %v", ok, best)
		}
		if !ok {
			return
		}
		for resource := range c.hints {
			hint, chosen := choice.ByResource[resource]
			if !chosen || !slices.Contains(c.options(resource), hint) {
				t.Fatalf("%s got %v, which it did not offer", resource, hint)
			}
			if !nested(hint.Mask, choice.Aligned.Mask) {
				t.Fatalf("%s got %v, apart from the affinity %v", resource, hint, choice.Aligned)
			}
			if slices.Contains(c.aligned, resource) && hint.Mask != 0 && hint.Mask != choice.Aligned.Mask {
				t.Fatalf("aligned resource %s got %v, but the affinity is %v", resource, hint, choice.Aligned)
			}
		}
		if !c.allows(choice.ByResource) || !choice.Aligned.Preferred {
			t.Fatalf("%+v breaks the rules", choice)
		}
		// An aligned resource that would take any nodes may be given the others' instead.
		if best[3] == 0 {
			best = best[:3]
		}
		if cost := c.cost(choice.ByResource); !slices.Equal(cost[:len(best)], best) {
			t.Fatalf("%+v costs %v, but %v is possible", choice, cost, best)
		}
	})
}

func TestNumericIgnoresOrder(t *testing.T) {
	checkOften(t, func(t *rapid.T) {
		c := drawNumericCase(t)
		shuffled := maps.Clone(c.hints)
		for _, resource := range slices.Sorted(maps.Keys(c.hints)) {
			if len(c.hints[resource]) > 0 {
				shuffled[resource] = rapid.Permutation(c.hints[resource]).Draw(t, resource+" order")
			}
		}
		want, _ := numa.Numeric(c.hints, c.aligned)
		got, _ := numa.Numeric(shuffled, rapid.Permutation(c.aligned).Draw(t, "aligned order"))
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v after shuffling, %+v before", got, want)
		}
	})
}

// The manager knows only the affinity and the plugins' hints when it derives each plugin's own.
func TestNumericWithinFollowsTheAffinity(t *testing.T) {
	checkOften(t, func(t *rapid.T) {
		c := drawNumericCase(t)
		choice, ok := numa.Numeric(c.hints, c.aligned)
		if !ok {
			return
		}
		if again, _ := numa.NumericWithin(choice.Aligned.Mask, c.hints, c.aligned); !reflect.DeepEqual(again, choice) {
			t.Fatalf("the same hints gave %+v, then %+v", choice, again)
		}
		if choice.Aligned.Mask == 0 {
			return
		}

		plugins := maps.Clone(c.hints)
		for _, resource := range slices.Sorted(maps.Keys(c.hints)) {
			if rapid.Bool().Draw(t, resource+" is native") {
				delete(plugins, resource)
			}
		}
		derived, ok := numa.NumericWithin(choice.Aligned.Mask, plugins, c.aligned)
		if !ok {
			t.Fatalf("%v was admitted on %v, and then had no place", plugins, choice.Aligned)
		}
		for resource, hint := range derived.ByResource {
			if !slices.Contains(c.options(resource), hint) || !nested(hint.Mask, choice.Aligned.Mask) {
				t.Fatalf("%s got %v under the affinity %v", resource, hint, choice.Aligned)
			}
		}
	})
}

// BenchmarkNumeric uses eight nodes. Scattered preferences are the hard case, since few chains cover others.
func BenchmarkNumeric(b *testing.B) {
	for _, shape := range []string{"narrowest", "scattered"} {
		for _, resources := range []int{4, 8} {
			random := rand.New(rand.NewPCG(1, 1))
			hints := map[string][]numa.Hint{}
			for i := range resources {
				preferred := preferringWidth(1)
				if shape == "scattered" {
					preferred = func(numa.Mask) bool { return random.IntN(8) == 0 }
				}
				hints[fmt.Sprint(i)] = everyMask(8, preferred)
			}
			b.Run(fmt.Sprintf("preferred=%s/resources=%d", shape, resources), func(b *testing.B) {
				for b.Loop() {
					if _, ok := numa.Numeric(hints, []string{"0", "1"}); !ok {
						b.Fatal("refused")
					}
				}
			})
		}
	}
}
