package endpoint

import (
	"slices"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/budget"
)

const busyAfter = 250 * time.Millisecond

// Busy reports whether the calls that pods wait for have added up to busyAfter, with too little rest between them.
func (e *Endpoint) Busy() bool { return e.busy.Spent() }

// Lagging reports whether they have added up to SlowAfter.
func (e *Endpoint) Lagging() bool { return e.lagging.Spent() }

// useBudgets counts the time until done towards both, if pods wait for the method.
func (e *Endpoint) useBudgets(method string) (done func()) {
	if !slices.Contains([]string{MethodHints, MethodAllocate, MethodDeviceHints, MethodAllocateDevice, MethodRemovePod}, method) {
		return func() {}
	}
	endBusy, endLagging := e.use(e.busy), e.use(e.lagging)
	return func() {
		endBusy()
		endLagging()
	}
}

// use announces it if the budget runs out before done.
func (e *Endpoint) use(b *budget.Budget) (done func()) {
	spent := b.Spent()
	left, end := b.Use()
	if spent {
		return end
	}
	timer := time.AfterFunc(left, e.onChange)
	return func() {
		timer.Stop()
		end()
	}
}
