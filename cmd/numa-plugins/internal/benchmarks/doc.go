// Package benchmarks measures the bundled plugins behind the resource manager and upstream's
// topology manager, over real sockets and with their files on disk. It has only benchmarks.
package benchmarks
