// Command demo shows resource plugins at work on a two-socket virtual machine.
// `make demo` builds what it needs and runs it. All that it prints about the
// node is read from the node, and it fails if that is not what it describes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	dir := flag.String("dir", "_output/demo", "where to put the logs and the published objects")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *dir)
	if ctx.Err() != nil {
		err = errors.New("interrupted; the machine is shut down")
	}
	stop()
	if err != nil {
		_, _ = fmt.Fprintln(os.Stderr, "\ndemo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dir string) (err error) {
	d := &demo{screen: newScreen(), dir: dir}
	steps := []struct {
		title string
		run   func(context.Context) error
	}{
		{"A two-socket machine boots, with the patched kubelet and its plugins", d.boot},
		{"Ordinary pods share a pool of CPUs", d.startSharedPods},
		{"A pod asks for cores of its own, and the pool shrinks", d.startDedicatedPod},
		{"A shared pod asks to stay on one NUMA node", d.startBoundPod},
		{"A pod's CPU goes beside the GPU that it claims", d.startClaimingPod},
		{"A pod that does not fit is refused", d.startOversizedPod},
		{"The topology is published for schedulers", d.publish},
	}
	defer func() {
		if d.node != nil {
			err = errors.Join(err, d.node.Close())
		}
	}()
	for i, step := range steps {
		d.heading(fmt.Sprintf("%d/%d  %s", i+1, len(steps), step.title))
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("%w\nThe logs are in %s", err, d.dir)
		}
	}
	d.heading("Done")
	d.say("The two objects in full, and the node's logs, are in " + dir + ".\nTo run this on your own nodes, see docs/deploy.md.")
	return nil
}
