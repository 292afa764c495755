// Command dist completes a folder of built programs with their licences and an
// SBOM, and wraps it as a .deb and an .rpm. build/dist.sh runs it for each architecture.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"
)

const (
	projectName   = "kubelet-resource-plugins"
	projectModule = "github.com/kubeletresourceplugins/" + projectName
)

// build is what is being packed.
type build struct {
	// stage has the programs in bin, the drop-in in systemd, and the project's LICENSE.
	stage      string
	arch       string
	kubernetes string
	suffix     string
	date       time.Time
}

func (b build) version() string { return b.kubernetes + b.suffix }

func main() {
	var (
		b        build
		sources  sources
		packages packaging
	)
	flag.StringVar(&b.stage, "stage", "", "the folder to complete and pack")
	flag.StringVar(&b.arch, "arch", "", "the programs' GOARCH")
	flag.StringVar(&b.kubernetes, "kubernetes", "", "the Kubernetes release, such as v1.37.2")
	flag.StringVar(&b.suffix, "suffix", "", "the kubelet's version suffix")
	epoch := flag.Int64("epoch", 0, "the time of every file, in Unix seconds")
	flag.StringVar(&sources.moduleCache, "module-cache", "", "GOMODCACHE")
	flag.StringVar(&sources.goroot, "goroot", "", "GOROOT")
	flag.StringVar(&packages.dir, "out", "", "the folder for the packages")
	flag.StringVar(&packages.formats, "formats", "deb,rpm", "the packages to write")
	flag.StringVar(&packages.release, "package-release", "", "the packages' release field")
	flag.StringVar(&packages.reloadScript, "reload-script", "", "what the packages run once they are installed or removed")
	flag.Parse()
	b.date = time.Unix(*epoch, 0).UTC()

	if err := run(b, sources, packages); err != nil {
		_, _ = fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(b build, sources sources, packages packaging) error {
	programs, err := b.programs()
	if err != nil {
		return err
	}
	if err := sources.copyLicences(b, linkedModules(programs)); err != nil {
		return err
	}
	if err := b.writeSBOM(programs); err != nil {
		return err
	}
	return packages.write(b, programs)
}
