//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// A result is one run of a contestant.
type result struct {
	tokens     int
	load, work time.Duration // before the first token, and from there to the end
	memory     int           // MiB
}

func (r result) rate() float64 { return float64(r.tokens) / r.work.Seconds() }

type contestant struct {
	name string
	run  func(context.Context) (result, error)
}

// race runs the contestants in turn, round after round, so that a slow minute
// falls on all of them. It returns each one's best round.
func (b *bench) race(ctx context.Context, contestants []contestant) ([]result, error) {
	best := make([]result, len(contestants))
	for round := range b.rounds {
		for i, c := range contestants {
			stop := watchMemory()
			r, err := c.run(ctx)
			if r.memory = stop(); err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			if round == 0 || r.rate() > best[i].rate() {
				best[i] = r
			}
		}
	}
	return best, nil
}

// printTable prints results, with their speed as a ratio to each of bases.
func printTable(title string, contestants []contestant, results []result, bases ...int) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(w, "\n%s\ttokens/s", title)
	for _, base := range bases {
		fmt.Fprintf(w, "\tx %s", contestants[base].name)
	}
	fmt.Fprintln(w, "\tload s\tpeak MiB")
	for i, r := range results {
		fmt.Fprintf(w, "%s\t%.1f", contestants[i].name, r.rate())
		for _, base := range bases {
			fmt.Fprintf(w, "\t%.2f", r.rate()/results[base].rate())
		}
		fmt.Fprintf(w, "\t%.2f\t%d\n", r.load.Seconds(), r.memory)
	}
	return w.Flush()
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// watchMemory follows the processes that this one starts. Stop returns the sum
// of their peak resident memory in MiB, which rusage would give only the largest of.
func watchMemory() (stop func() int) {
	done, total := make(chan struct{}), make(chan int)
	go func() {
		peaks, sum := map[string]int{}, 0
		for {
			for _, pid := range descendants("self") {
				status, _ := os.ReadFile("/proc/" + pid + "/status") // it may have just ended
				if match := peakMemory.FindSubmatch(status); match != nil {
					kB, _ := strconv.Atoi(string(match[1]))
					sum, peaks[pid] = sum+kB-peaks[pid], kB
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
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}
