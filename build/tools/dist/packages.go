package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"
)

const (
	// The distribution's own kubelet stays installed, to roll back to.
	kubeletDir = "/usr/libexec/" + projectName
	dropInDir  = "/usr/lib/systemd/system/kubelet.service.d"
	// The drop-in makes this the kubelet's --config-dir.
	configDir = "/etc/" + projectName
	// Not /usr/share/doc, which minimal images leave out.
	dataDir = "/usr/share/" + projectName
)

// packaging is what only the packages need.
type packaging struct {
	dir, release, reloadScript string
	// formats holds keys of packagers, separated by commas.
	formats string
}

var packagers = map[string]nfpm.Packager{"deb": deb.Default, "rpm": rpm.DefaultRPM}

func (p packaging) write(b build, programs []program) error {
	for format := range strings.SplitSeq(p.formats, ",") {
		packager, known := packagers[format]
		if !known {
			return fmt.Errorf("unknown package format %q", format)
		}
		// A packager rewrites the description that it is given.
		info := p.describe(b, programs)
		name := packager.ConventionalFileName(info)
		file, err := os.Create(filepath.Join(p.dir, name))
		if err != nil {
			return err
		}
		if err := errors.Join(packager.Package(info, file), file.Close()); err != nil {
			return fmt.Errorf("write %s: %w", name, err)
		}
	}
	return nil
}

func (p packaging) describe(b build, programs []program) *nfpm.Info {
	file := func(staged, dir string, mode fs.FileMode) *files.Content {
		return &files.Content{
			Source: filepath.Join(b.stage, staged), Destination: path.Join(dir, path.Base(staged)),
			FileInfo: &files.ContentFileInfo{Mode: mode, MTime: b.date},
		}
	}
	contents := files.Contents{
		{Type: files.TypeDir, Destination: kubeletDir},
		{Type: files.TypeDir, Destination: configDir},
		{Type: files.TypeDir, Destination: dataDir},
		{Type: files.TypeTree, Source: filepath.Join(b.stage, "licences"), Destination: dataDir + "/licences"},
		file("systemd/20-resource-plugins.conf", dropInDir, 0o644),
		file("LICENSE", dataDir, 0o644),
		file("kubelet-config.yaml", dataDir, 0o644),
		file(sbomFile, dataDir, 0o644),
	}
	for _, program := range programs {
		dir := "/usr/bin"
		if program.name == "kubelet" {
			dir = kubeletDir
		}
		contents = append(contents, file("bin/"+program.name, dir, 0o755))
	}
	return nfpm.WithDefaults(&nfpm.Info{
		Name: projectName, Arch: b.arch, Section: "admin", Priority: "optional",
		Version: packageVersion(b.kubernetes), VersionSchema: "none", Release: p.release,
		Description: "Kubernetes kubelet with resource plugins\nIt is installed beside the stock kubelet, and a systemd drop-in selects it.",
		Maintainer:  projectName + " <" + projectName + "@localhost>",
		Homepage:    "https://" + projectModule, License: "Apache-2.0",
		MTime: b.date, DisableGlobbing: true,
		Overridables: nfpm.Overridables{
			Contents: contents,
			Scripts:  nfpm.Scripts{PostInstall: p.reloadScript, PostRemove: p.reloadScript},
			RPM:      nfpm.RPM{BuildHost: "localhost"},
		},
	})
}

// packageVersion spells a Kubernetes release for dpkg and rpm, which sort a tilde before the release itself.
func packageVersion(release string) string {
	return strings.Replace(strings.TrimPrefix(release, "v"), "-", "~", 1)
}
