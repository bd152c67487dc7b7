//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// A result is one run of a target.
type result struct {
	Tokens     int
	Load, Work time.Duration // before the first token, and from there to the end
	memory     int           // MiB
}

func (r result) rate() float64 { return float64(r.Tokens) / r.Work.Seconds() }

// A target is one program, or one setting of it, that is timed.
type target struct {
	name string
	run  func(context.Context) (result, error)
}

// bestRounds runs the targets in turn, round after round, so that a slow minute
// falls on all of them. It returns each one's best round.
func (b *bench) bestRounds(ctx context.Context, targets []target) ([]result, error) {
	best := make([]result, len(targets))
	for round := range b.rounds {
		for i, c := range targets {
			stop := watchMemory()
			r, err := c.run(ctx)
			r.memory = stop()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			if round == 0 || r.rate() > best[i].rate() {
				best[i] = r
			}
		}
	}
	return best, nil
}

// measureAndPrint prints each target's best round. The first targets are the
// baselines, and every speed is also given as a ratio to each of theirs.
func (b *bench) measureAndPrint(ctx context.Context, title string, baselines int, targets ...target) error {
	results, err := b.bestRounds(ctx, targets)
	if err != nil {
		return err
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(w, "\n%s\ttokens/s", title)
	for base := range baselines {
		fmt.Fprintf(w, "\tx %s", targets[base].name)
	}
	fmt.Fprintln(w, "\tload s\tpeak MiB")
	for i, r := range results {
		fmt.Fprintf(w, "%s\t%.1f", targets[i].name, r.rate())
		for base := range baselines {
			fmt.Fprintf(w, "\t%.2f", r.rate()/results[base].rate())
		}
		fmt.Fprintf(w, "\t%.2f\t%d\n", r.Load.Seconds(), r.memory)
	}
	return w.Flush()
}

// A usage is a program's best time, and its most memory in MiB.
type usage struct {
	seconds float64
	memory  int
}

// measure takes the time that a program prints, or else the time that it ran.
func (c *usage) measure(cmd *exec.Cmd) error {
	cmd.Stderr = os.Stderr
	began := time.Now()
	stop := watchMemory()
	output, err := cmd.Output()
	seconds := time.Since(began).Seconds()
	c.memory = max(c.memory, stop())
	if err != nil {
		return fmt.Errorf("%s: %w", cmd.Path, err)
	}
	_, _ = fmt.Sscan(string(output), &seconds) // a report starts with a name
	if c.seconds == 0 || seconds < c.seconds {
		c.seconds = seconds
	}
	return nil
}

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
