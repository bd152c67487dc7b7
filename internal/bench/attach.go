//go:build linux && cgo

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rangeprof/rangeprof/internal/llama"
)

// generated is how many tokens the test of generation makes.
const generated = 64

// benchAttach measures a stock llama-bench by its own clock, alone and under attach.
func benchAttach(ctx context.Context, b *bench) error {
	program, err := b.program("llama-bench")
	if err != nil {
		return err
	}
	n := strconv.Itoa
	return b.eachWorkload(func(w workload) error {
		for _, test := range []struct {
			title            string
			prompt, generate int
		}{{"prompt", b.context, 0}, {"generation", 0, generated}} {
			args := []string{
				program, "-m", w.model, "-p", n(test.prompt), "-n", n(test.generate),
				"-dev", b.device, "-ngl", n(llama.AllLayers),
				"-b", n(b.context), "-ub", n(b.ubatch), "-t", n(b.threads), "-fa", "1", "-r", "1", "-o", "json",
			}
			attached := func(flags ...string) target {
				front := []string{b.binary, "attach", "-o", filepath.Join(b.scratch, "out.arrow")}
				name := strings.Join(append([]string{"attach"}, flags...), " ")
				return llamaBench(name, slices.Concat(front, flags, []string{"--"}, args))
			}
			targets := []target{llamaBench("llama-bench", args), attached(), attached("--kinds", "input")}
			if test.generate > 0 {
				targets = append(targets, attached("--every", "16"))
			}
			if err := b.measureAndPrint(ctx, w.name+" "+test.title, 1, targets...); err != nil {
				return err
			}
		}
		return nil
	})
}

// llamaBench counts as load all but the test itself: loading, llama-bench's own
// warm-up, and sealing and reporting.
func llamaBench(name string, args []string) target {
	return target{name, func(ctx context.Context) (result, error) {
		var log strings.Builder
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		began := time.Now()
		cmd.Stderr = &log
		output, err := cmd.Output()
		// A sampled profile is partial, which is exit status 2.
		if err != nil && (!slices.Contains(args, "--every") || !strings.Contains(log.String(), "exit status 0")) {
			return result{}, fmt.Errorf("%w\n%s", err, &log)
		}
		var tests [1]struct {
			Prompt    int           `json:"n_prompt"`
			Generated int           `json:"n_gen"`
			Took      time.Duration `json:"avg_ns"`
		}
		err = json.Unmarshal(output, &tests)
		test := tests[0]
		return result{Tokens: test.Prompt + test.Generated, Work: test.Took, Load: time.Since(began) - test.Took}, err
	}}
}
