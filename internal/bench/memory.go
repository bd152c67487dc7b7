//go:build linux && cgo

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// watchMemory follows the processes that this one starts. Stop returns the sum
// of their peak resident memory in MiB, which rusage would give only the largest of.
func watchMemory() (stop func() int) {
	done := make(chan struct{})
	total := make(chan int)
	go func() {
		peaks := map[string]int{}
		sum := 0
		for {
			for _, pid := range descendants("self") {
				status, _ := os.ReadFile("/proc/" + pid + "/status") // it may have just ended
				match := peakMemory.FindSubmatch(status)
				if match != nil {
					kB, _ := strconv.Atoi(string(match[1]))
					sum += kB - peaks[pid]
					peaks[pid] = kB
				}
			}
			select {
			case <-done:
				total <- sum >> 10
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return func() int {
		close(done)
		return <-total
	}
}

func descendants(pid string) (all []string) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(text)) {
			all = append(all, child)
			all = append(all, descendants(child)...)
		}
	}
	return all
}
