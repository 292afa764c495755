package resourceplugin

import "sync"

// signal wakes one goroutine. Raising it again before that is free.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// broadcast wakes every goroutine that waits.
type broadcast struct {
	mutex  sync.Mutex
	raised chan struct{}
}

// next returns a channel that the next raise closes.
func (b *broadcast) next() <-chan struct{} {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.raised == nil {
		b.raised = make(chan struct{})
	}
	return b.raised
}

func (b *broadcast) raise() {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.raised != nil {
		close(b.raised)
		b.raised = nil
	}
}
