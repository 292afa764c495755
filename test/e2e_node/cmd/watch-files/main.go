// Command watch-files prints the time, name and contents of each of its files, at its start and after
// each write. It does not poll, so it can follow many cgroups without disturbing a measurement.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

func main() {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		log.Fatal(err)
	}
	for _, file := range os.Args[1:] {
		if err := watcher.Add(file); err != nil {
			log.Fatalf("%s: %v", file, err)
		}
		show(file)
	}
	for {
		select {
		case event := <-watcher.Events:
			show(event.Name)
		case err := <-watcher.Errors:
			log.Fatal(err)
		}
	}
}

func show(file string) {
	// The time comes second, so that the contents are never dated before they were written.
	if contents, err := os.ReadFile(file); err == nil {
		fmt.Printf("%d\t%s\t%s\n", time.Now().UnixNano(), file, strings.TrimSpace(string(contents)))
	}
}
