package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/mod/module"
)

var (
	licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([-_.].*)?$`)
	// Nothing in these is linked. Kubernetes keeps its dependencies' licences in the last.
	unlinkedDir = regexp.MustCompile(`^(testdata|test|hack|cluster|vendor|LICENSES)$`)
)

// sources is where the modules' files are.
type sources struct {
	moduleCache, goroot string
}

// copyLicences puts each module's licences and notices in the stage's licences/<module>@<version>.
func (s sources) copyLicences(b build, modules []module.Version) error {
	for _, m := range modules {
		dir, files, err := s.licences(m)
		if err != nil {
			return fmt.Errorf("find the licence of %s: %w", m, err)
		}
		if len(files) == 0 {
			return fmt.Errorf("%s has no licence file in %s, so it cannot be shipped", m, dir)
		}
		for _, file := range files {
			if err := copyFile(filepath.Join(dir, file), filepath.Join(b.stage, "licences", m.String(), file), b.date); err != nil {
				return err
			}
		}
	}
	return nil
}

// licences finds a module's licence files, those of code that it has taken in among them.
func (s sources) licences(m module.Version) (dir string, files []string, err error) {
	if m.Path == standardLibrary {
		return s.goroot, []string{"LICENSE", "PATENTS"}, nil
	}
	path, err := module.EscapePath(m.Path)
	if err != nil {
		return "", nil, err
	}
	version, err := module.EscapeVersion(m.Version)
	if err != nil {
		return "", nil, err
	}
	dir = filepath.Join(s.moduleCache, path+"@"+version)
	err = fs.WalkDir(os.DirFS(dir), ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && unlinkedDir.MatchString(entry.Name()):
			return fs.SkipDir
		case !entry.IsDir() && licenceFile.MatchString(entry.Name()) && filepath.Ext(file) != ".go":
			files = append(files, file)
		}
		return nil
	})
	return dir, files, err
}

// copyFile dates the copy, since the packagers take the times of a tree's files from the disk.
func copyFile(from, to string, date time.Time) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(to, data, 0o644), os.Chtimes(to, date, date))
}
