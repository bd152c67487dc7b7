//go:build linux && cgo

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/prompt"
	"github.com/rangeprof/rangeprof/profile"
)

// benchRun measures the main job.
func benchRun(ctx context.Context, b *bench) error {
	return b.eachWorkload(func(w workload) error {
		return b.measureAndPrint(ctx, w.name, 2, b.noHook(w), b.imatrix(w),
			b.rangeprof(w, "rangeprof"), b.rangeprof(w, "--kinds input", "--kinds", "input"))
	})
}

// noHookTask is inference with no callback, and with logits for every token.
var noHookTask = child.Register("no-hook", func(job llama.Job, out io.Writer) error {
	began := time.Now()
	s, err := llama.Open(job.Options, job.Prompts)
	if err != nil {
		return err
	}
	if err := s.Start(nil); err != nil {
		return err
	}
	t := result{Load: time.Since(began)}
	for _, c := range s.Chunks {
		if err := s.Run(c, llama.Pass{Logits: true}); err != nil {
			return err
		}
		t.Tokens += c.Len()
	}
	t.Work = time.Since(began) - t.Load
	return json.NewEncoder(out).Encode(t)
})

func (b *bench) noHook(w workload) target {
	job := llama.Job{Prompts: []prompt.Prompt{{Text: w.text}}, Options: llama.Options{
		Engine: b.engine, Model: w.model, Devices: []string{b.device}, GPULayers: llama.AllLayers,
		Context: b.context, Ubatch: b.ubatch, Threads: b.threads,
	}}
	return target{"no hook", func(ctx context.Context) (result, error) {
		var t result
		err := noHookTask.Run(ctx, job, b.engine.Child(child.Options{}), func(r io.Reader) error {
			return json.NewDecoder(r).Decode(&t)
		})
		return t, err
	}}
}

// rangeprof runs the real command. Its work ends when the profile gets its name.
func (b *bench) rangeprof(w workload, name string, flags ...string) target {
	out := filepath.Join(b.scratch, "out.arrow")
	args := slices.Concat(b.engineFlags(w), []string{"--llama", b.install.Dir, "-o", out}, flags)
	return target{name, func(ctx context.Context) (result, error) {
		began := time.Now()
		if output, err := exec.CommandContext(ctx, b.binary, args...).CombinedOutput(); err != nil {
			return result{}, fmt.Errorf("%w\n%s", err, output)
		}
		var stat unix.Stat_t
		if err := unix.Stat(out, &stat); err != nil {
			return result{}, err
		}
		p, err := profile.Open(out)
		if err != nil {
			return result{}, err
		}
		defer p.Close()
		saved := time.Unix(stat.Ctim.Unix())
		return result{Tokens: int(p.Run.Tokens), Load: p.Run.Started.Sub(began), Work: saved.Sub(p.Run.Started)}, nil
	}}
}

func (b *bench) imatrix(w workload, flags ...string) target {
	args := append(b.engineFlags(w.padded()), "--no-ppl", "-lv", "3", "-o", filepath.Join(b.scratch, "imatrix.gguf"))
	args = append(args, flags...)
	return target{"llama-imatrix", func(ctx context.Context) (result, error) {
		return b.timeProgram(ctx, "llama-imatrix", args)
	}}
}

// programStart matches the line that llama-imatrix and llama-perplexity log before
// their first token.
var programStart = regexp.MustCompile(`(?:computing|perplexity) over (\d+) chunks`)

// timeProgram runs one of those two.
func (b *bench) timeProgram(ctx context.Context, name string, args []string) (r result, err error) {
	program, err := b.program(name)
	if err != nil {
		return r, err
	}
	cmd := exec.CommandContext(ctx, program, args...)
	log, err := cmd.StderrPipe()
	if err != nil {
		return r, err
	}
	began := time.Now()
	last := ""
	if err := cmd.Start(); err != nil {
		return r, err
	}
	for lines := bufio.NewScanner(log); lines.Scan(); {
		last = lines.Text()
		match := programStart.FindStringSubmatch(last)
		if match != nil {
			chunks, _ := strconv.Atoi(match[1])
			r.Tokens = chunks * b.context
			r.Load = time.Since(began)
		}
	}
	err = cmd.Wait()
	if err != nil || r.Tokens == 0 {
		return r, errors.Join(err, errors.New("its log ends with: "+last))
	}
	r.Work = time.Since(began) - r.Load
	return r, nil
}

// benchStart times whole processes on a prompt of 20 tokens, where what counts
// is what rangeprof adds before and after the engine's own work.
func benchStart(ctx context.Context, b *bench) error {
	short := *b
	short.tokens = 20
	short.rounds = 3 * b.rounds
	fmt.Println()
	return short.eachWorkload(func(w workload) error {
		targets := []target{startToExit(short.noHook(w)), startToExit(short.rangeprof(w, "rangeprof"))}
		results, err := short.bestRounds(ctx, targets)
		if err != nil {
			return err
		}
		plain := results[0].Work
		ours := results[1].Work
		fmt.Printf("%s, %d tokens, from start to exit: no hook %d ms, rangeprof %d ms, which adds %d ms\n",
			w.name, results[1].Tokens, plain.Milliseconds(), ours.Milliseconds(), (ours - plain).Milliseconds())
		return nil
	})
}

// startToExit counts all of a target's time as work.
func startToExit(c target) target {
	return target{c.name, func(ctx context.Context) (result, error) {
		began := time.Now()
		r, err := c.run(ctx)
		r.Work = time.Since(began)
		return r, err
	}}
}
