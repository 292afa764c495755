// Package wire holds our protobuf messages against those that Katalyst is compiled with.
package wire
