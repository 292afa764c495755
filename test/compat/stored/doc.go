// Package stored tests that files written by earlier releases still open, with
// the same meaning. It uses only exported API.
package stored
