package queue

// Idle reports whether no attempt runs. Pods may still wait, for a plugin or for a backoff to end.
func (q *Queue) Idle() bool { return len(q.attempts) == 0 }
