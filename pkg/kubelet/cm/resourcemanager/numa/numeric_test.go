package numa

import (
	"fmt"
	"reflect"
	"testing"
)

func TestNumeric(t *testing.T) {
	prefer := func(nodes ...int) Hint { return Hint{Mask: MaskOf(nodes...), Preferred: true} }
	accept := func(nodes ...int) Hint { return Hint{Mask: MaskOf(nodes...)} }
	anyNode := []Hint{prefer(0), prefer(1), prefer(2), prefer(3), accept(0, 1), accept(2, 3)}

	tests := map[string]struct {
		within Mask
		hints  map[string][]Hint
		// want is nil if the container is refused.
		want     map[string]Hint
		affinity Mask
	}{
		"no resources": {want: map[string]Hint{}},
		"a NIC spans the socket of the CPUs": {
			hints:    map[string][]Hint{"cpu": anyNode, "memory": anyNode, "nic": {prefer(2, 3)}},
			want:     map[string]Hint{"cpu": prefer(2), "memory": prefer(2), "nic": prefer(2, 3)},
			affinity: MaskOf(2),
		},
		"a preferred NIC outranks a narrower one": {
			hints:    map[string][]Hint{"cpu": anyNode, "nic": {accept(0), prefer(2, 3)}},
			want:     map[string]Hint{"cpu": prefer(2), "nic": prefer(2, 3)},
			affinity: MaskOf(2),
		},
		"one aligned preference is enough": {
			hints:    map[string][]Hint{"cpu": anyNode, "memory": {prefer(0, 1)}},
			want:     map[string]Hint{"cpu": accept(0, 1), "memory": prefer(0, 1)},
			affinity: MaskOf(0, 1),
		},
		"no preference matches anything": {
			hints:    map[string][]Hint{"cpu": {prefer(1)}, "memory": nil, "nic": nil},
			want:     map[string]Hint{"cpu": prefer(1), "memory": prefer(), "nic": prefer()},
			affinity: MaskOf(1),
		},
		"other resources give the affinity when the aligned ones don't": {
			hints:    map[string][]Hint{"cpu": nil, "gpu": anyNode, "nic": {prefer(2, 3)}},
			want:     map[string]Hint{"cpu": prefer(), "gpu": prefer(2), "nic": prefer(2, 3)},
			affinity: MaskOf(2),
		},
		"a fixed affinity is kept": {
			within:   MaskOf(3),
			hints:    map[string][]Hint{"cpu": anyNode, "nic": {prefer(0, 1), accept(2, 3)}},
			want:     map[string]Hint{"cpu": prefer(3), "nic": accept(2, 3)},
			affinity: MaskOf(3),
		},
		"a fixed affinity doesn't fit": {within: MaskOf(3), hints: map[string][]Hint{"cpu": {prefer(2)}}},
		"a resource fits nowhere":      {hints: map[string][]Hint{"cpu": anyNode, "nic": {}}},
		"aligned masks differ":         {hints: map[string][]Hint{"cpu": {prefer(0)}, "memory": {prefer(0, 1)}}},
		"no aligned hint is preferred": {hints: map[string][]Hint{"cpu": {accept(0)}, "memory": {accept(0)}}},
		"masks overlap without nesting": {
			hints: map[string][]Hint{"cpu": {prefer(1)}, "gpu": {prefer(1, 2)}, "nic": {prefer(0, 1)}},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			got, ok := NumericWithin(test.within, test.hints, []string{"cpu", "memory"})
			if ok != (test.want != nil) || !reflect.DeepEqual(got.ByResource, test.want) || got.Aligned.Mask != test.affinity {
				t.Errorf("got %+v, %v; want %v on %v", got, ok, test.want, test.affinity)
			}
		})
	}
}

func TestNumericResourceLimit(t *testing.T) {
	hints := map[string][]Hint{}
	for i := 1; i <= maxOffers+1; i++ {
		hints[fmt.Sprint(i)] = []Hint{{Mask: MaskOf(0), Preferred: true}}
		if _, ok := Numeric(hints, nil); ok != (i <= maxOffers) {
			t.Errorf("with %d resources, admitted = %v", i, ok)
		}
	}
}
